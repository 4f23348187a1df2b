"""From what the user names to the scenes in it. Each provider's knowledge is in one file."""
