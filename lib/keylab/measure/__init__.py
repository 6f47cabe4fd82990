"""How `compare` loads a layout and takes its figures."""
