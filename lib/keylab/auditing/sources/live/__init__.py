"""Read a running server, or a whole cluster, over connections that can only read."""
