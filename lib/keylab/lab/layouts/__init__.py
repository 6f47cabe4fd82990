"""Give a layout a server, load it, and call it."""
