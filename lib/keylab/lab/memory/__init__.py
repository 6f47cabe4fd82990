"""What a layout holds, whether it will fit, and whether it keeps growing."""
