"""Find what the data itself records as over. Nothing here judges by age or by name alone."""
