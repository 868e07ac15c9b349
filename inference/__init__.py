"""Fitting. ``algorithms`` take steps, ``search`` finds starts, and ``execution`` runs them.

Nothing here names a family.
"""
