"""Read keys from a running server or from a dump. A source can only read."""
