"""State the facts about each large family, and ask its owner what only they know."""
