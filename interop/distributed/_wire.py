"""Moves the bytes of row-major tensors through torch.distributed, in the order of our streams."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import adapter as ad
from adapter._backends import backend_for
from adapter._core.device import CPU
from adapter._core.dlpack.structs import LEGACY_DEFAULT_STREAM
from adapter.ops._dispatch import Op

from .._convert import _framework, to_torch

_AS_BYTES = Op("bytes", "_raw_views.as_bytes")


class Wire:
    """All ranks make the same calls, with sizes that match. Nothing is checked here."""

    def __init__(self, process_group: Any) -> None:
        self._torch = torch = _framework("torch", "Group")
        self._library = library = torch.distributed
        if not library.is_initialized():
            raise RuntimeError("Group: torch.distributed has not been started; call init()")
        self._group = library.group.WORLD if process_group is None else process_group
        if self._group is library.GroupMember.NON_GROUP_MEMBER:
            raise ValueError("Group: this process is no member of process_group")
        if not isinstance(self._group, library.ProcessGroup):
            raise TypeError(f"Group: process_group must be PyTorch's; got {process_group!r:.80}")
        self.rank: int = self._group.rank()
        self.size: int = self._group.size()
        pairs = library.get_backend_config(self._group).split(",")
        # For each type of device, the library that moves its memory.
        self.backends: dict[str, str] = dict(pair.split(":") for pair in pairs)
        uses_gpu = self.backends.get("cuda") == "nccl"
        self.device = ad.Device(f"cuda:{torch.cuda.current_device()}") if uses_gpu else CPU
        # PyTorch 2.13 renamed it.
        self._gather_evenly = getattr(library, "all_gather_single", library.all_gather_into_tensor)
        self._refusal: str | None = None

    def close(self) -> None:
        if self._group is not None and self._library.is_initialized():
            self._library.destroy_process_group(self._group)
        self._group, self._refusal = None, "the group has been closed"

    @contextlib.contextmanager
    def in_step(self, op: str) -> Iterator[None]:
        """For work that the others count on. If it fails here, they would take this rank's next
        message for the one that they await, so there must be none.
        """
        if self._refusal:
            raise RuntimeError(f"{op}: {self._refusal}")
        try:
            yield
        except BaseException:
            self._refusal = f"the group cannot be used, since an earlier {op} failed"
            raise

    def tell(self, op: str, message: NDArray[Any]) -> NDArray[Any]:
        """Every rank's message, as a row. It waits for them, and with gloo for nothing else."""
        own = self._torch.from_numpy(message)
        with self._guarded(op):
            own = own if "cpu" in self.backends else own.to(str(self.device))
            told = own.new_empty(self.size * len(own))
            self._gather_evenly(told, own, self._group)
            return np.reshape(told.cpu().numpy(), (self.size, -1))

    def sum(self, op: str, x: ad.Tensor) -> None:
        with self._moving(op, [], [x]):
            self._library.all_reduce(self._lent(x.reshape(-1)), group=self._group)

    def broadcast(self, op: str, x: ad.Tensor, source: int) -> None:
        with self._moving(op, *(([x], []) if self.rank == source else ([], [x]))):
            self._library.broadcast(self._bytes(x), group=self._group, group_src=source)

    def gather(self, op: str, out: ad.Tensor, x: ad.Tensor, counts: Sequence[int]) -> None:
        """`out` gets each rank's x in turn, which has that many elements."""
        sizes = [count * x.dtype.itemsize for count in counts]
        with self._moving(op, [x], [out]):
            whole, own = self._bytes(out), self._bytes(x)
            if len(set(sizes)) == 1:
                self._gather_evenly(whole, own, self._group)
                return
            for source, part in enumerate(whole.split(sizes)):
                if len(part):
                    part = part.copy_(own) if source == self.rank else part
                    self._library.broadcast(part, group=self._group, group_src=source)

    def exchange(
        self, op: str, out: ad.Tensor, x: ad.Tensor, received: Sequence[int], sent: Sequence[int]
    ) -> None:
        """All to all. The counts are those of the rows that come from and go to each rank."""
        row = math.prod(x.shape[1:]) * x.dtype.itemsize
        sizes = ([count * row for count in counts] for counts in (received, sent))
        with self._moving(op, [x], [out]):
            self._library.all_to_all_single(self._bytes(out), self._bytes(x), *sizes, self._group)

    def _bytes(self, x: ad.Tensor) -> Any:
        return self._lent(_AS_BYTES.call(x))

    def _lent(self, x: ad.Tensor) -> Any:
        if not x.numel():  # It may have no address.
            dtype = getattr(self._torch, x.dtype.name)
            return self._torch.empty(0, dtype=dtype, device=str(x.device))
        return to_torch(x, copy=False)

    @contextlib.contextmanager
    def _moving(
        self, op: str, read: Sequence[ad.Tensor], written: Sequence[ad.Tensor]
    ) -> Iterator[None]:
        """A blocking collective is ordered within PyTorch's current stream, so that is ours."""
        device, cuda = (*read, *written)[0].device, self._torch.cuda
        if device is CPU:  # Each export waits for the streams that use the tensor.
            with self._guarded(op):
                yield
            return
        with as_our_own_work(op, read, written) as handle, cuda.device(device.index):
            is_default = handle == LEGACY_DEFAULT_STREAM
            stream = cuda.default_stream() if is_default else cuda.ExternalStream(handle)
            with cuda.stream(stream), self._guarded(op):
                yield

    @contextlib.contextmanager
    def _guarded(self, op: str) -> Iterator[None]:
        with self.in_step(op):
            try:
                yield
            except RuntimeError as error:
                raise RuntimeError(
                    f"{op}: rank {self.rank} could not reach the others, of which one may have "
                    f"died or missed the timeout: {error}"
                ) from error


@contextlib.contextmanager
def as_our_own_work(
    op: str, read: Sequence[ad.Tensor], written: Sequence[ad.Tensor]
) -> Iterator[int]:
    """Gives our current CUDA stream. What is put on it within the scope is ordered as an op is.

    An export alone would order the work before it, but not another stream's later read.
    """
    queue = backend_for((*read, *written)[0].device).current_queue()
    for x in (*read, *written):
        x._lend(op, queue.native_handle)
    try:
        yield queue.native_handle
    finally:
        with queue.turn(), queue:
            for x in read:
                queue.before_read(x._storage)
            for x in written:
                queue.before_write(x._storage)
