"""Time a default fit of each family of amounts, on a small table and on a large one.

python benchmarks/families.py
"""

import time
import warnings

import numpy as np
import pandas as pd

from mixzoo import Mixture

N_COLUMNS, N_COMPONENTS = 8, 4


def table(family, n_rows, with_exposure):
    """Nearly every row has an exposure of its own."""
    rng = np.random.default_rng(0)
    z = rng.choice(N_COMPONENTS, n_rows, p=[0.4, 0.3, 0.2, 0.1])
    means = (rng.gamma(2, 2.5, (N_COMPONENTS, N_COLUMNS)) + 0.5)[z]
    exposure = rng.uniform(0.5, 3, n_rows) if with_exposure else np.ones(n_rows)
    if family == "binomial":
        exposure = rng.integers(10, 200, n_rows)
        values = rng.binomial(exposure[:, None], means / (means + 20))
    elif family == "lognormal":
        values = rng.lognormal(np.log(means), 0.5)
    else:
        spread = rng.gamma(5, 0.2, means.shape) if "negative" in family else 1
        values = rng.poisson(means * spread * exposure[:, None])
        values *= rng.random(means.shape) >= 0.2 * family.startswith("zero")
    frame = pd.DataFrame(values).add_prefix("x")
    return frame.assign(size=exposure) if with_exposure else frame


def main():
    warnings.simplefilter("ignore")
    counts = ["poisson", "negative_binomial"]
    counts += [f"zero_inflated_{family}" for family in counts]
    cases = [("lognormal", None), ("multinomial", None), ("binomial", "trials")]
    cases += [(family, key) for key in (None, "exposure") for family in counts]
    print("| Family | 1,000 rows: EM | SVI | 100,000 rows: EM | SVI |\n" + "| --- " * 5 + "|")
    for family, key in cases:
        cells = [f"`{family}`" + " with exposures" * (key == "exposure")]
        for n_rows in (1000, 100_000):
            frame, settings = table(family, n_rows, bool(key)), {key: "size"} if key else {}
            for method in ("em", "svi"):
                model = Mixture(family, N_COMPONENTS, method=method, random_state=0, **settings)
                began = time.perf_counter()
                model.set_params(progress=False, covariance="diag").fit(frame)
                cells.append(f"{time.perf_counter() - began:.1f}")
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
