"""What takes a running server's time: its statistics by command, and its slow log by family."""
