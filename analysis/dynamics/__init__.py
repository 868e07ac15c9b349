"""What a hidden Markov model says of change over time."""
