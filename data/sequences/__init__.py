"""Rows that follow one another in time: their clock, their order, and their steps."""
