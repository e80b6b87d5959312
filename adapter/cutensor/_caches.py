"""Files that keep cuTENSOR's choices of kernels, and the kernels that it has compiled.

A file is a line that names its kind, a SHA-256 digest, and the library's own bytes. So the library
never parses a damaged one.
"""

from __future__ import annotations

import hashlib
import os
import warnings

from .._checkpoint import files
from .._core.device import Device
from .._core.errors import VendorError, named_errors
from ._library import as_count, gpu_of

Path = str | os.PathLike[str]
_MAX_PLANS = 1 << 20
_MAX_FILE_BYTES = 4 << 30


def save_plan_cache(path: Path, device: Device | str = "cuda") -> None:
    """Write which kernel cuTENSOR chose for each recent problem. The file is replaced at once."""
    _save("plan", path, device)


def load_plan_cache(path: Path, device: Device | str = "cuda") -> None:
    """Replace a GPU's plan cache with a saved one, for the problems that are planned from now on.

    A damaged file is a ValueError. One from another GPU or version is ignored with a warning.
    """
    _load("plan", path, device)


def resize_plan_cache(plans: int, device: Device | str = "cuda") -> None:
    """Empty a GPU's plan cache, and make room for this many plans. At first it holds 64."""
    with named_errors("resize_plan_cache"):
        count, gpu = as_count("plans", plans, _MAX_PLANS), gpu_of(device)
    from .._backends.cuda.cutensor import caches

    caches.resize(gpu, count, "resize_plan_cache")


def save_kernel_cache(path: Path, device: Device | str = "cuda") -> None:
    """Write the kernels that were compiled under `jit=True`. The file is replaced at once."""
    _save("kernel", path, device)


def load_kernel_cache(path: Path, device: Device | str = "cuda") -> None:
    """Add saved kernels to those of this process. They are code, so trust the file's maker.

    A damaged file is a ValueError. One from another GPU or version is ignored with a warning.
    """
    _load("kernel", path, device)


def _header(cache: str) -> bytes:
    return f"adapter-cutensor-{cache}-cache 1\n".encode()


def _save(cache: str, path: Path, device: Device | str) -> None:
    op = f"save_{cache}_cache"
    with named_errors(op):
        name, gpu = os.fspath(path), gpu_of(device)
        old = files.existing(name)
    from .._backends.cuda.cutensor import caches

    content = caches.dump(gpu, cache, op)
    files.replace(name, [_header(cache), hashlib.sha256(content).digest(), content], old)


def _load(cache: str, path: Path, device: Device | str) -> None:
    op, header = f"load_{cache}_cache", _header(cache)
    with named_errors(op):
        name = os.fspath(path)
        files.existing(name)
        with open(name, "rb") as file:
            if file.read(len(header)) != header:
                raise ValueError(f"{name} is not a file from save_{cache}_cache")
            if (size := os.fstat(file.fileno()).st_size) > _MAX_FILE_BYTES:
                raise ValueError(f"{name} has {size:,} bytes; the limit is {_MAX_FILE_BYTES:,}")
            digest, content = file.read(hashlib.sha256().digest_size), file.read()
        if digest != hashlib.sha256(content).digest():
            raise ValueError(f"{name} is damaged: its checksum does not match")
        gpu = gpu_of(device)
    from .._backends.cuda.cutensor import caches, library

    try:
        caches.restore(gpu, cache, content, op)
    except VendorError as error:
        if (error.library, error.status) != (library.NAME, library.INVALID_VALUE):
            raise
        message = f"{name} is ignored, as it is from another GPU, cuTENSOR or CUDA ({error})"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
