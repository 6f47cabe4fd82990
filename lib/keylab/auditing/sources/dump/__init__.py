"""Read a dump, or the dumps of all of a cluster's shards."""
