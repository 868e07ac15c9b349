"""Images in IDX files, the format of MNIST."""

import gzip
import io
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixzoo.data.errors import InputError
from mixzoo.data.options import DataOptions
from mixzoo.data.readers.arrays import sheet_of
from mixzoo.data.readers.files import MAX_UNPACKED
from mixzoo.data.sheet import Sheet

DEFAULT_THRESHOLD = 128
LABEL = "label"
_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def is_idx(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith(("ubyte", ".idx", ".idx3"))


def read_idx(path: Path) -> NDArray[Any]:
    file: io.BufferedIOBase
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        magic = file.read(4)
        if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _TYPES or not magic[3]:
            raise InputError(f"{path.name} is not an IDX file")
        shape = np.frombuffer(file.read(4 * magic[3]), ">u4").tolist()
        dtype = np.dtype(_TYPES[magic[2]])
        size = int(np.prod(shape, dtype=object)) * dtype.itemsize
        if size > MAX_UNPACKED:
            raise InputError(f"{path.name} holds more than {MAX_UNPACKED >> 30} GiB, the limit")
        content = file.read(size)
    if len(content) < size:
        raise InputError(f"{path.name} is cut short: it has {len(content):,} of {size:,} bytes")
    return np.frombuffer(content, dtype).astype(dtype.newbyteorder("="), copy=False).reshape(shape)


def image_sheet(
    images: NDArray[Any], labels: NDArray[Any] | None, options: DataOptions, source: str
) -> Sheet:
    """Images [N, H, W] as one column for each pixel, with any labels in the column "label"."""
    if labels is not None and labels.shape != images.shape[:1]:
        raise InputError(f"{source} has {len(images):,} images but {len(labels):,} labels")
    rows = np.arange(len(images))
    if options.digits is not None:
        if labels is None:
            raise InputError("data.digits picks images by their labels, so set data.labels_path")
        if absent := set(options.digits) - set(np.unique(labels).tolist()):
            raise InputError(f"data.digits: no image in {source} has the label {min(absent)}")
        rows = np.flatnonzero(np.isin(labels, options.digits))
    frame = sheet_of(images[rows], options).frame.set_axis(rows + 1)
    if labels is not None:
        frame[LABEL] = labels[rows]
    return Sheet(frame, options, source, named=False)
