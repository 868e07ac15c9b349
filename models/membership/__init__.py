"""How likely each cluster is, before the row is seen."""
