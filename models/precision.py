"""Single precision with all its digits, whatever the caller has asked of PyTorch."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor


@contextmanager
def all_digits(operand: Tensor) -> Iterator[None]:
    """For products. TF32 and autocast keep three digits or fewer, too few to compare starts."""
    if operand.dtype == torch.float64:
        yield
        return
    backend: Any = torch.backends.cuda if operand.is_cuda else torch.backends.mkldnn
    asked, backend.matmul.fp32_precision = backend.matmul.fp32_precision, "ieee"
    try:
        with torch.autocast(operand.device.type, enabled=False):
            yield
    finally:
        backend.matmul.fp32_precision = asked
