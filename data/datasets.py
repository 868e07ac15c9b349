"""The bundled data sets. ``bundled/CREDITS.md`` says whose they are."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

BUNDLED = Path(__file__).parent / "bundled"
_AISLES = {
    "cook": "onions garlic tomatoes rice pasta eggs butter lemons",
    "parent": "milk cereal bananas nappies yoghurt juice",
    "snacker": "crisps cola chocolate pizza beer biscuits",
}


def load_mnist(digits: Sequence[int] | None = None) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """The 60,000 training images [N, 784] as 0 and 1 (pixel >= 128), and their digits [N]."""
    with np.load(BUNDLED / "mnist.npz") as packed:
        bits, labels = packed["bits"], packed["labels"]
    keep = slice(None) if digits is None else np.isin(labels, list(digits))
    return np.unpackbits(bits[keep], axis=1), labels[keep]


def load_anes96() -> pd.DataFrame:
    """944 voters in the 1996 American National Election Study."""
    return pd.read_csv(BUNDLED / "anes96.csv")


def load_randhie() -> pd.DataFrame:
    """20,190 person-years of the RAND Health Insurance Experiment; ``mdvis`` counts visits."""
    return pd.read_csv(BUNDLED / "randhie.csv")


def load_iris() -> pd.DataFrame:
    """Four measurements of 150 flowers in centimetres, and their ``species``."""
    from sklearn import datasets

    iris = datasets.load_iris()
    names = [name.removesuffix(" (cm)").replace(" ", "_") for name in iris.feature_names]
    return pd.DataFrame(iris.data, columns=names).assign(species=iris.target_names[iris.target])


def load_baskets() -> pd.DataFrame:
    """A made-up log of 600 customers' purchases. Each is one ``kind`` of shopper."""
    rng, aisles = np.random.default_rng(0), list(map(str.split, _AISLES.values()))
    products, kinds = np.concatenate(aisles), rng.choice(len(aisles), 600, p=[0.5, 0.3, 0.2])
    aisle_of_product = np.arange(len(aisles)).repeat(list(map(len, aisles)))
    tastes = rng.gamma(3, size=len(products)) * np.where(aisle_of_product == kinds[:, None], 6, 1)
    sizes = 3 + rng.negative_binomial(2, 0.1, len(kinds))
    counts = rng.multinomial(sizes, tastes / tastes.sum(axis=1, keepdims=True))
    customer, product = counts.nonzero()
    return pd.DataFrame(
        {
            "customer": customer + 1,
            "kind": np.array(list(_AISLES))[kinds[customer]],
            "product": products[product],
            "quantity": counts[customer, product],
        }
    )
