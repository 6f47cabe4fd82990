"""From a Redis or its dump to families of keys and ranked savings."""
