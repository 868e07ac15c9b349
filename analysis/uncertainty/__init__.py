"""How far to trust the estimates: the information, a survey's design, and intervals."""
