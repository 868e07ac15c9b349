"""The data sets of the benchmarks. Synthetic clusters overlap, and are seeded."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

SHARED = Path(os.environ.get("MIXZOO_SHARED", Path(__file__).resolve().parents[2] / "shared/data"))
FASHION = Path("/usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz")
MIXED = {"bernoulli": 10, "categorical": 10, "gaussian": 5}


def clusters(rng, n_rows, k):
    return rng.choice(k, n_rows, p=rng.dirichlet([5] * k))


def draw_items(rng, z, chances):
    """Level codes [N, D] from chances [K, D, L]."""
    codes = np.zeros((len(z), chances.shape[1]), np.int8)
    for d, ends in enumerate(chances.cumsum(-1).transpose(1, 2, 0)):
        tickets = rng.random(len(z))
        for end in ends[:-1]:
            codes[:, d] += tickets > end[z]
    return codes


def items(n_rows, n_items=20, k=5, n_levels=5, seed=0):
    rng = np.random.default_rng(seed)
    chances = rng.dirichlet([2] * n_levels, (k, n_items))
    return draw_items(rng, clusters(rng, n_rows, k), chances)


def counts(n_rows, n_columns, k, seed=0):
    rng = np.random.default_rng(seed)
    return rng.poisson(rng.gamma(8, 0.5, (k, n_columns))[clusters(rng, n_rows, k)])


def mixed(n_rows=100_000, k=5, seed=0):
    rng = np.random.default_rng(seed)
    z = clusters(rng, n_rows, k)
    answers = [
        draw_items(rng, z, rng.dirichlet([2] * n_levels, (k, MIXED[family])))
        for family, n_levels in (("bernoulli", 2), ("categorical", 5))
    ]
    table = np.hstack([*answers, rng.normal(rng.normal(0, 0.7, (k, MIXED["gaussian"]))[z])])
    return np.where(rng.random(table.shape) < 0.1, np.nan, table)


def survey(name, n_items=None):
    frame = pd.read_csv(SHARED / "surveys" / f"{name}.csv").iloc[:, :n_items]
    codes = np.stack([pd.factorize(frame[name], sort=True)[0] for name in frame], axis=1)
    return np.where(codes < 0, np.nan, codes) if (codes < 0).any() else codes


def bfi_with_covariates():
    covariates = pd.read_csv(SHARED / "surveys" / "bfi.csv")[["age", "gender"]]
    return np.hstack([survey("bfi", 25), covariates])


def items_with_covariates(n_rows, n_items, n_levels):
    """Five clusters, whose chances follow five continuous covariates on unlike scales."""
    rng = np.random.default_rng(0)
    covariates = rng.normal(size=(n_rows, 5))
    z = (covariates @ rng.normal(0, 0.4, (5, 5)) + rng.gumbel(size=(n_rows, 5))).argmax(1)
    frame = pd.DataFrame(draw_items(rng, z, rng.dirichlet([2] * n_levels, (5, n_items))))
    return frame.add_prefix("q").join(pd.DataFrame(covariates * [1, 15, 3e4, 1, 2]).add_prefix("c"))


def mnist(digits=None):
    from mixzoo.data import load_mnist

    return load_mnist(digits)[0]


def fashion():
    from mixzoo.data.readers.images import read_idx

    return (read_idx(FASHION).reshape(-1, 784) >= 128).astype(np.uint8)


@dataclass(frozen=True)
class Work:
    name: str
    data: Callable[[], np.ndarray]
    family: str
    k: int
    peers: tuple[str, ...]  # the likely fastest first, for it sets the others' time limit
    n_starts: int = 1
    task: str = "fit"  # or "elbo", against variational peers; or "predict"
    optimum: float | None = None  # where it is published
    n_covariates: int = 0  # the last columns

    @property
    def title(self):
        starts = f", {self.n_starts} starts" * (self.n_starts > 1)
        return f"{'`predict_proba`: ' * (self.task == 'predict')}{self.name}, K={self.k}{starts}"


LATENT = ("polcaparallel", "pypolca", "r-polca", "stepmix", "pomegranate")
REGRESSED = ("polcaparallel", "r-polca", "stepmix")
PIXELS = ("stepmix", "polcaparallel", "pomegranate", "pypolca", "r-polca")
NUMPYRO = ("numpyro-by-hand", "numpyro-enumerated")
GSS82 = "gss82", partial(survey, "gss82"), "categorical", 3
BFI = "bfi", partial(survey, "bfi", 25), "categorical", 5
DIGITS = "MNIST 2/3/4", partial(mnist, [2, 3, 4]), "bernoulli", 3
COUNTS = "100,000 x 50 counts", partial(counts, 100_000, 50, 8), "poisson", 8
SINGLE = "1,000,000 single counts", partial(counts, 1_000_000, 1, 4), "poisson", 4
ITEMS = "200,000 x 20 items", partial(items, 200_000), "categorical", 5
MILLION = "1,000,000 x 20 items", partial(items, 1_000_000), "categorical", 5
WORK = {
    "gss82": Work(*GSS82, LATENT, n_starts=20, optimum=-2754.5454),
    "bfi": Work(*BFI, LATENT, n_starts=20, optimum=-104458.0267),
    "covariates": Work(
        *("bfi on age and gender", bfi_with_covariates, "categorical", 4, REGRESSED),
        n_starts=10,
        optimum=-105278.1911,
        n_covariates=2,
    ),
    "mnist234": Work(*DIGITS, PIXELS, n_starts=10),
    "mnist": Work("all MNIST", mnist, "bernoulli", 10, PIXELS),
    "fashion": Work("Fashion-MNIST", fashion, "bernoulli", 10, PIXELS),
    "items": Work(*ITEMS, LATENT),
    "counts": Work(*COUNTS, ("pomegranate",)),
    "single": Work(*SINGLE, ("pomegranate",)),
    "mixed": Work("100,000 x 25 mixed, 10% missing", mixed, "mixed", 5, ("stepmix",)),
    "predict": Work(*MILLION, ("pomegranate", "stepmix"), task="predict"),
    "elbo-mnist": Work(*DIGITS, NUMPYRO, task="elbo"),
    "elbo-bfi": Work(*BFI, NUMPYRO, task="elbo"),
    "elbo-counts": Work(*COUNTS, NUMPYRO[:1], task="elbo"),
}
