"""Draws from the exact posterior: the sweeps, their labels, and when there are enough."""
