"""What the families of counts have in common."""

import numpy as np
import torch
from numpy.typing import NDArray

from mixzoo.data.blocks import Block, listed, row_sums
from mixzoo.models.families.forms import FittedBlock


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


def unplaced_zeros(fitted: FittedBlock) -> dict[int, str]:
    """Only the sum of weight times extra zeros is identified, unless other columns tell."""
    if not fitted.is_alone or len(fitted.responsibilities) == 1:
        return {}
    return {
        0: "is the only item, so nothing shows which cluster its extra zeros belong to, and other "
        "weights fit just as well; add items, or use one component or a family without extra zeros"
    }
