"""What headers and indexes have in common: bounded, strict JSON, and our format's version."""

from __future__ import annotations

import contextlib
import json
import os
import reprlib
import stat
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

# A file has the lowest version that can describe it, so that older releases open all they can.
PLAIN_VERSION, QUANTIZED_VERSION, FLATTENED_VERSION = 1, 2, 3
VERSION = FLATTENED_VERSION
VERSION_KEY = "dlpack-adapter.version"
# The safetensors library's limit on a header.
MAX_BYTES = 100_000_000
# A parsed value takes up to 30 times its text, so bytes alone would allow gigabytes. This is
# room for about 400,000 tensors in one file.
MAX_VALUES = 4_000_000

_SHORT = reprlib.Repr()
_SHORT.maxstring, _SHORT.maxlevel, _SHORT.maxlist = 200, 2, 8
# A value for an error message, however large the file made it.
brief = _SHORT.repr


class Malformed(Exception):
    """What is wrong with a file. `opened` adds which file."""


def bad_tensor(name: str, cause: str) -> Malformed:
    return Malformed(f"tensor {brief(name)} {cause}")


@contextlib.contextmanager
def opened(path: str) -> Iterator[BinaryIO]:
    # Opening a pipe would otherwise wait for its writer.
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        try:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise Malformed("it is not a regular file")
            if file.read(64).startswith(b"version https://git-lfs."):
                raise Malformed("it is a Git LFS pointer, not the data; run `git lfs pull`")
            file.seek(0)
            yield file
        except Malformed as cause:
            raise ValueError(f"{path}: {cause}") from None


def excess(text: bytes) -> str | None:
    """How `text` is too large to be read, if it is."""
    if len(text) > MAX_BYTES:
        return f"more than {MAX_BYTES:,} bytes"
    if sum(map(text.count, (b",", b"[", b"{"))) > MAX_VALUES:
        return f"more than {MAX_VALUES:,} values"
    return None


def parse_object(text: bytes, what: str) -> dict[str, Any]:
    if amount := excess(text):
        raise Malformed(f"{what} has {amount}")
    try:
        parsed = json.loads(text.decode(), object_pairs_hook=_without_duplicates)
    except RecursionError:
        raise Malformed(f"{what} is nested too deeply") from None
    except ValueError as error:
        raise Malformed(f"{what} is not valid JSON: {error}") from None
    if not isinstance(parsed, dict):
        raise Malformed(f"{what} must be a JSON object; got {brief(parsed)}")
    return parsed


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = {}
    for name, value in pairs:
        if name in members:
            raise Malformed(f"it has the duplicate name {brief(name)}")
        members[name] = value
    return members


def check_version(metadata: Mapping[str, Any]) -> None:
    """Other writers' files have no version, and nothing in them needs one."""
    version = metadata.get(VERSION_KEY, str(PLAIN_VERSION))
    if version not in [str(known) for known in range(1, VERSION + 1)]:
        raise Malformed(
            f"its format version is {brief(version)}, and this release reads up to {VERSION}; "
            "upgrade dlpack-adapter"
        )
