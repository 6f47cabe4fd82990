"""Work out how much memory each family takes, and how much it has grown."""
