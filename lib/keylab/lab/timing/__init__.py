"""What calls cost, one at a time and under load."""
