"""Tables, verdicts and saved files. Nothing here needs a server."""
