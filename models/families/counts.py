"""What the families of counts have in common."""

import numpy as np
import torch
from numpy.typing import NDArray

from mixzoo.data.table import Block
from mixzoo.models.families.forms import FittedBlock


def log_factorials(values: Block) -> NDArray[np.float64]:
    """The sum of ``log x!`` over each row [N], to which a missing cell adds nothing."""
    counts = np.fmax(values, 0.0)
    if (largest := int(counts.max())) < counts.size:
        table = torch.from_numpy(np.arange(1.0, largest + 2)).lgamma().numpy()
        of_cells = table.take(counts.astype(np.intp))
    else:
        of_cells = torch.from_numpy(counts + 1).lgamma().numpy()
    total: NDArray[np.float64] = np.einsum("nd->n", of_cells)
    return total


def unplaced_zeros(fitted: FittedBlock) -> dict[int, str]:
    """Only the sum of weight times extra zeros is identified, unless other columns tell."""
    if not fitted.is_alone or len(fitted.responsibilities) == 1:
        return {}
    return {
        0: "is the only item, so nothing shows which cluster its extra zeros belong to, and other "
        "weights fit just as well; add items, or use one component or a family without extra zeros"
    }
