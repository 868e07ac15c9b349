"""What is computed from a fit: intervals, checks, the choice of K, and comparisons."""
