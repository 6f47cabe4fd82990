"""Count keys into families by their names, and sample each family."""
