"""The figures, each of which draws on one matplotlib axes."""
