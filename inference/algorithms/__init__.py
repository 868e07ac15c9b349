"""Ways to fit a model, each an ``init`` and a ``step``, and the loops that repeat a step."""
