"""Our own exceptions, and how an op's name gets into the built-in ones."""

from __future__ import annotations

import struct
from collections.abc import Callable
from types import TracebackType

OUT_OF_RANGE = ", outside the range {low} to {high}"
# Of a message that quotes a huge argument, this much of each end is kept.
_END_LENGTH = 1000
# It takes the arguments of `index_error`.
MakeError = Callable[[str, str, int, int, int, str], Exception]


class VendorError(RuntimeError):
    """The CUDA driver or an NVIDIA library is missing or has failed.

    `library` names it, and `status` is its error code, or None if it could not be loaded.
    """

    def __init__(self, message: str, library: str = "", status: int | None = None) -> None:
        super().__init__(message)
        self.library = library
        self.status = status


class Refused(Exception):
    """A route cannot take some work. The message says why. Users get it as a ValueError."""


class named_errors:
    """A scope that starts the message of an error about bad input with the op's name."""

    __slots__ = ("_op",)

    def __init__(self, op: str) -> None:
        self._op = op

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is not None and kind in (ValueError, TypeError, IndexError, BufferError):
            # A nested scope has named an inner step; the caller knows only the outermost.
            reason = error.__dict__.setdefault("_reason", str(error).removeprefix(f"{self._op}: "))
            if len(reason) > 2 * _END_LENGTH:
                reason = f"{reason[:_END_LENGTH]} ... {reason[-_END_LENGTH:]}"
            error.args = (f"{self._op}: {reason}",)


def index_error(
    op: str, argument: str, value: int, low: int, end: int, complaint: str = OUT_OF_RANGE
) -> IndexError:
    """For a bad value in a tensor. The `complaint` may name the `{low}` and `{high}` allowed."""
    return IndexError(f"{op}: {argument} holds {value}{complaint.format(low=low, high=end - 1)}")


def count_error(
    op: str, argument: str, value: int, low: int, end: int, complaint: str
) -> ValueError:
    """As `index_error`, for a value that is a size rather than an index."""
    return ValueError(*index_error(op, argument, value, low, end, complaint).args)


def float_error(op: str, subject: str, bits: int, low: int, end: int, complaint: str) -> ValueError:
    """For a bad float32 in a tensor, whose bits were checked as an index is."""
    (value,) = struct.unpack("f", struct.pack("i", bits))
    return ValueError(f"{op}: {subject} {value:.7g}{complaint}")


def check_pickle_version(version: object, known: int) -> None:
    if version not in range(1, known + 1):
        raise ValueError(
            f"the pickle has format version {version!r}, but this release reads only up to "
            f"version {known}; upgrade adapter"
        )
