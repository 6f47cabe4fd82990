"""Check layouts, load them and take their figures."""
