"""Families in which a row's columns go together, so that the whole block is one event."""
