"""How likely a row is in each cluster. A family models one block of like columns."""
