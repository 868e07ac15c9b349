"""Everything that is guessed of a file. A key of the ``data`` section overrides each guess.

The layout comes first (``separator``, ``header`` and ``footer``). Then ``planner`` takes a
``summary`` of each column, and asks the other modules what the column is.
"""
