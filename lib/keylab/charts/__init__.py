"""Charts that can be pasted into a design review alone."""
