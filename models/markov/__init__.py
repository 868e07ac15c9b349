"""Membership that changes over time: hidden Markov and latent transition models."""
