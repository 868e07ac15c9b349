"""What the families of counts have in common."""

import numpy as np
import torch
from numpy.typing import NDArray

from mixzoo.data.blocks import Block, listed, row_sums
from mixzoo.models.families.forms import FittedBlock
from mixzoo.models.part import FLOOR

_OVERDISPERSED = 1.5  # variance over mean, and by at least five standard errors
_LUCKY_SQUARES = 20  # more, for among rare events a few double counts pass any multiple of those


def log_factorial(counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """Of each count, and 0 for a missing one."""
    counts = np.fmax(counts, 0.0)
    if (largest := int(counts.max(initial=0))) >= counts.size:
        return torch.from_numpy(counts + 1).lgamma().numpy()
    table = torch.from_numpy(np.arange(1.0, largest + 2)).lgamma().numpy()
    return np.asarray(table.take(counts.astype(np.intp)))


def log_factorials(values: Block) -> NDArray[np.float64]:
    """The sum of ``log x!`` over each row [N]."""
    return row_sums(values, log_factorial(listed(values)))


def overdispersed(fitted: FittedBlock, is_judged: NDArray[np.bool_], remedy: str) -> dict[int, str]:
    """The columns whose judged cells [N, D] lie too far from their ``rate`` for a Poisson.

    Their squared distances should add up to the counts, or to less if the zeros are not judged.
    """
    responsibilities, rate = fitted.responsibilities, fitted.parameters["rate"]
    counts = torch.from_numpy(fitted.values).nan_to_num()
    exposure = torch.from_numpy(is_judged * (1.0 if fitted.exposure is None else fitted.exposure))
    squared_means = rate**2 * (responsibilities @ exposure**2)  # each sum is [K, D]
    products = rate * (responsibilities @ (counts * exposure))
    spread = (responsibilities @ counts**2 - 2 * products + squared_means).sum(0)  # [D]
    expected = (responsibilities.sum(0) @ counts).clamp(min=FLOOR)
    noise = (expected + 2 * products.sum(0)).sqrt()
    is_plain = spread > (expected + 5 * noise + _LUCKY_SQUARES).maximum(_OVERDISPERSED * expected)
    return {
        column: f"is overdispersed: within clusters its variance is "
        f"{spread[column] / expected[column]:,.1f} times its mean, where a Poisson's is 1; "
        f"use the {remedy} family"
        for column in is_plain.nonzero()[:, 0].tolist()
    }


def unplaced_zeros(fitted: FittedBlock) -> dict[int, str]:
    """Only the sum of weight times extra zeros is identified, unless other columns tell."""
    if not fitted.is_alone or len(fitted.responsibilities) == 1:
        return {}
    return {
        0: "is the only item, so nothing shows which cluster its extra zeros belong to, and other "
        "weights fit just as well; add items, or use one component or a family without extra zeros"
    }
