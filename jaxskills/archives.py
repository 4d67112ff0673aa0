"""Users' files of named arrays. Nothing in them is ever unpickled."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

MAX_BYTES = 4 * 10**9


def read_npz(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
        if size > MAX_BYTES:
            raise ValueError(f"it unpacks to {size:,} bytes; the limit is {MAX_BYTES:,}")
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"it is cut short, or not an .npz file: {error}") from error
    except ValueError as error:
        if "pickle" in str(error):
            advice = "it holds Python objects, which are never unpickled; save plain arrays"
            raise ValueError(advice) from error
        raise


def read_safetensors(path: Path) -> dict[str, np.ndarray]:
    import ml_dtypes  # noqa: F401  teaches NumPy bfloat16
    import safetensors.numpy

    try:
        return safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise ValueError(f"it is cut short, or not a safetensors file: {error}") from error
