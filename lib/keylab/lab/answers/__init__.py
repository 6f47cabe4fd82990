"""Compare the answers of layouts, before anything is timed."""
