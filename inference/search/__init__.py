"""Where fits start, which start wins, and when to stop."""
