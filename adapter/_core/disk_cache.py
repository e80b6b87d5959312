"""Compiled kernels on disk. Any entry may be missing or damaged; it is then compiled again."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
import warnings
from pathlib import Path

_HEADER = b"adapter-kernel 1\n"


def cache_root() -> Path:
    if chosen := os.environ.get("ADAPTER_CACHE_DIR"):
        return Path(chosen)
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(base) / "dlpack-adapter"


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def load(folder: str, key: str) -> bytes | None:
    try:
        with open(cache_root() / folder / f"{key}.kernel", "rb") as file:
            # An entry is code that we will run, so it must be this user's own.
            if os.fstat(file.fileno()).st_uid != os.geteuid():
                return None
            entry = file.read()
    except OSError:
        return None
    payload = entry[len(_HEADER) + hashlib.sha256().digest_size :]
    return payload if entry == _seal(key, payload) else None


def store(folder: str, key: str, payload: bytes) -> None:
    write_file(folder, f"{key}.kernel", _seal(key, payload))


def write_file(folder: str, name: str, content: bytes) -> None:
    """Write all of a file or none of it. A cache that cannot be written costs only time."""
    root = cache_root()
    draft = ""
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        (root / folder).mkdir(mode=0o700, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=root / folder, suffix=".draft")
        with open(descriptor, "wb") as file:
            file.write(content)
        os.replace(draft, root / folder / name)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        if not isinstance(error, OSError):
            raise
        warnings.warn(
            f"cannot keep compiled kernels in {root} ({error.strerror}); "
            "set ADAPTER_CACHE_DIR to a writable folder",
            RuntimeWarning,
            stacklevel=1,
        )


def _seal(key: str, payload: bytes) -> bytes:
    return _HEADER + hashlib.sha256(key.encode() + payload).digest() + payload
