"""Files and arrays to named, typed columns, and the bundled data sets."""

from mixzoo.data.datasets import (
    load_anes96,
    load_baskets,
    load_earthquakes,
    load_iris,
    load_mnist,
    load_panel,
    load_randhie,
)
from mixzoo.data.errors import DataWarning, InputError

__all__ = [
    "DataWarning",
    "InputError",
    "load_anes96",
    "load_baskets",
    "load_earthquakes",
    "load_iris",
    "load_mnist",
    "load_panel",
    "load_randhie",
]
