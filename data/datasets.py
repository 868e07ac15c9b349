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


def load_earthquakes() -> pd.DataFrame:
    """The ``count`` of earthquakes of magnitude 7 or more in each ``year`` from 1900 to 2006."""
    return pd.read_csv(BUNDLED / "earthquakes.csv")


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


def load_panel() -> pd.DataFrame:
    """A made-up panel of 800 people in four waves. Treated ones leave the worse states sooner."""
    rng, n_people = np.random.default_rng(0), 800
    moves = np.array([[0.85, 0.12, 0.03], [0.2, 0.65, 0.15], [0.05, 0.25, 0.7]])
    chances = {
        "tired": [0.15, 0.8, 0.9],
        "sleeps_badly": [0.1, 0.7, 0.85],
        "anxious": [0.1, 0.2, 0.9],
        "low_mood": [0.05, 0.15, 0.85],
        "withdrawn": [0.05, 0.1, 0.7],
    }
    treated, state, waves = (
        rng.random(n_people) < 0.5,
        rng.choice(3, n_people, p=[0.4, 0.35, 0.25]),
        [],
    )
    for wave in range(1, 5):
        keys = {"person": np.arange(1, n_people + 1), "wave": wave, "treated": treated}
        answers = {
            name: rng.random(n_people) < np.take(own, state) for name, own in chances.items()
        }
        waves.append(pd.DataFrame(keys | answers)[rng.random(n_people) < 1.05 - 0.05 * wave])
        recovers = treated[:, None] & (np.arange(3) < state[:, None])
        state = (np.log(moves[state]) + recovers + rng.gumbel(size=(n_people, 3))).argmax(axis=1)
    panel = pd.concat(waves).sort_values(["person", "wave"], ignore_index=True)
    return panel.assign(
        **{name: np.where(panel[name], "yes", "no") for name in ("treated", *chances)}
    )
