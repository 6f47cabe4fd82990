"""Private servers and clusters, and what crosses the wire."""
