"""Before data moves, the ranks compare their calls, and learn of each other's sizes and errors."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from types import TracebackType
from typing import Any, NoReturn, Self

import numpy as np

import adapter as ad
from adapter._core.dtype import PACKED
from adapter._core.errors import named_errors
from adapter._core.scopes import refuse_capture
from adapter.ops._exchange import as_tensor
from adapter.ops._options import as_option
from adapter.ops._sources import is_array

from ._wire import Wire

# The other ranks raise the same kind, so that a handler takes the same path on all of them.
_KINDS = {kind.__name__: kind for kind in (ValueError, TypeError, IndexError, BufferError)}


class Meeting:
    """A scope for one rank's own work. It ends once all ranks have done theirs, or raises on all.

    Unless it `is_held`, nothing is sent, and an error stays on its rank.
    """

    def __init__(self, wire: Wire, op: str, is_held: bool) -> None:
        self._wire, self._op, self._is_held = wire, op, is_held
        self._facts = {"the call": op}
        # What this rank tells each of the others, and afterwards what each has told it.
        self.counts: Sequence[int] = [0] * wire.size

    def agree(self, **facts: object) -> None:
        self._facts |= {name: repr(as_option(name, fact)) for name, fact in facts.items()}

    def tensor(self, name: str, source: Any) -> ad.Tensor:
        x = as_tensor(source, name)
        refuse_capture(self._op, "talks to other processes")
        x._check_real(self._op)
        if x.dtype in PACKED:
            raise TypeError(f"{name} is {x.dtype}, which is packed; cast it first")
        if x.device.type not in self._wire.backends:
            raise ValueError(
                f"{name} is on {x.device}, but the group moves only tensors on "
                f"{' and '.join(self._wire.backends)}"
            )
        return x

    def alike(self, name: str, x: ad.Tensor, sharded: Collection[int] = ()) -> None:
        """All ranks' x have one dtype, type of device and shape, but for the `sharded` axes."""
        sizes = ["*" if axis in sharded else str(size) for axis, size in enumerate(x.shape)]
        self._facts[name] = f"{x.dtype}[{', '.join(sizes)}] on {x.device.type}"

    def arguments(
        self, arguments: Mapping[str, Any], sharded: Mapping[str, Collection[int]]
    ) -> None:
        """Tensors are alike, and options equal. None is as good as leaving one out."""
        for name, argument in arguments.items():
            if is_array(argument):
                x = as_tensor(argument, name)
                self.alike(name, x, [axis % max(x.ndim, 1) for axis in sharded.get(name, ())])
            elif argument is not None:
                self.agree(**{name: argument})

    def tell_all(self, count: int) -> None:
        self.counts = [count] * self._wire.size

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        named_errors(self._op).__exit__(kind, error, traceback)
        if not self._is_held or not isinstance(error, Exception | None):
            return
        failure = error and [type(error).__name__, str(error).removeprefix(f"{self._op}: ")]
        report = json.dumps([failure, self._facts], sort_keys=True).encode()
        digest = int.from_bytes(hashlib.blake2b(report, digest_size=7).digest())
        headers = self._wire.tell(self._op, np.array([digest, len(report), *self.counts], np.int64))
        digests, lengths, *counts = headers.T.tolist()
        self.counts = counts[self._wire.rank]
        if len(set(digests)) > 1:
            padded = np.frombuffer(bytearray(report.ljust(max(lengths))), np.uint8)
            reports = [json.loads(row.tobytes()) for row in self._wire.tell(self._op, padded)]
            if error is None:
                self._explain(reports)

    def _explain(self, reports: Sequence[Any]) -> NoReturn:
        for rank, (failure, _) in enumerate(reports):
            if failure:
                kind, reason = failure
                raise _KINDS.get(kind, RuntimeError)(f"{self._op}: rank {rank} failed: {reason}")
        first, *others = [facts for _, facts in reports]
        rank, other = next((i, facts) for i, facts in enumerate(others, 1) if facts != first)
        name = next(n for n in (*self._facts, *first, *other) if first.get(n) != other.get(n))
        raise ValueError(
            f"{self._op}: the ranks disagree on {name}, which is {first.get(name)} on rank 0 and "
            f"{other.get(name)} on rank {rank}"
        )
