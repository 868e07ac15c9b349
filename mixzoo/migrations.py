"""Saved models of earlier formats, rewritten in the next. Each step knows only its two formats."""

from collections.abc import Callable
from typing import Any

import numpy as np

Description = dict[str, Any]
Arrays = dict[str, Any]

# Format 1 holds arrays [..., K, P]: each component's weight, then block by block and column by
# column these numbers. A categorical column has one for each level.
_PARAMETERS = {
    "bernoulli": ("probability",),
    "categorical": ("probability",),
    "poisson": ("rate",),
    "negative_binomial": ("mean", "size"),
    "gaussian": ("mean", "variance"),
}
_POSTERIOR = {
    "bernoulli": ("q_alpha", "q_beta"),
    "categorical": ("q_concentration",),
    "poisson": ("q_shape", "q_rate"),
    "negative_binomial": ("q_mean_loc", "q_size_loc", "q_mean_scale", "q_size_scale"),
    "gaussian": ("q_loc", "q_spread", "q_shape", "q_scale"),
}


def _from_format_1(description: Description, arrays: Arrays) -> tuple[Description, Arrays]:
    blocks: dict[tuple[str, int], int] = {}  # the number of columns, by family and levels
    for column in description["schema"]["columns"]:
        key = column["family"], len(column["levels"])
        blocks[key] = blocks.get(key, 0) + 1
    found = {key: value for key, value in arrays.items() if key.startswith("family")}
    for old, new in (("theta", "parameters"), ("path", "path"), ("intervals", "intervals")):
        if old in arrays:
            found |= _by_name(arrays[old], new, "weights", blocks, _PARAMETERS)
    if "phi" in arrays:
        found |= _by_name(arrays["phi"], "posterior", "weights.concentration", blocks, _POSTERIOR)
    for name, values in zip(description["records"], arrays["records"], strict=True):
        found[f"records/{name}"] = values
    return {
        "settings": description["settings"] | {"covariance": "diag"},
        "schema": description["schema"],
        "fit": description["fit"] | description["outcome"],
        "membership": {"kind": "dirichlet", "prior": description["weight_concentration"]},
        "priors": [{} for _ in blocks],
    }, found


def _by_name(
    array: np.ndarray[Any, Any],
    group: str,
    first: str,
    blocks: dict[tuple[str, int], int],
    names: dict[str, tuple[str, ...]],
) -> Arrays:
    found, rest = {f"{group}/{first}": array[..., 0]}, array[..., 1:]
    if not rest.size:  # a huge model's path has only the weights
        return found
    for (family, n_levels), n_columns in blocks.items():
        width = n_levels if family == "categorical" else len(names[family])
        own, rest = np.split(rest, [n_columns * width], axis=-1)
        own = own.reshape(*own.shape[:-1], n_columns, width)
        if family == "categorical":
            found[f"{group}/categorical{n_levels}.{names[family][0]}"] = own
        else:
            found |= {
                f"{group}/{family}.{name}": own[..., w] for w, name in enumerate(names[family])
            }
    return {key: np.ascontiguousarray(value) for key, value in found.items()}


MIGRATIONS: dict[int, Callable[[Description, Arrays], tuple[Description, Arrays]]] = {
    1: _from_format_1
}
