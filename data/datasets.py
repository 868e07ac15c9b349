"""The bundled data sets. ``bundled/CREDITS.md`` says whose they are."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

BUNDLED = Path(__file__).parent / "bundled"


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
