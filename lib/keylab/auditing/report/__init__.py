"""Show an audit on the screen, and write it to a report or a saved file."""
