"""Copies between the host and a GPU, and between GPUs."""

from __future__ import annotations

from typing import Any

from ..._core.device import CPU
from ..._core.queue import HOST
from ..._core.scopes import detours
from ..._core.storage import Storage
from ..._core.tensor import Tensor
from ..._core.usage import usage_of
from .driver import check, cuda
from .memory import Memory
from .queue import CudaQueue


class _InFlight:
    """Keeps host memory alive during a copy, and makes CPU ops look for that copy."""

    _token: object = None
    _detours = detours

    def __init__(self, storage: Storage) -> None:
        self._storage, self._token = storage, object()
        detours.add(self._token)

    def __del__(self) -> None:
        self._detours.discard(self._token)


def transfer(memory: Memory, queue: CudaQueue, target: Tensor, source: Tensor, waits: bool) -> None:
    on_host = next((x for x in (source, target) if x.device is CPU), None)
    # What the host must wait for comes first, since the copy is queued with the lock held.
    if target is on_host and waits:
        source.synchronize()
        HOST.before_write(target._storage)
    elif source is on_host and waits:
        HOST.before_read(source._storage)
    try:
        with queue.turn(), queue:
            if source is not on_host or not waits:
                queue.before_read(source._storage)
            if target is not on_host or not waits:
                queue.before_write(target._storage)
            check(_copy(queue, target, source), f"copying from {source.device} to {target.device}")
            if on_host is not None and not waits:
                memory.hold([queue.mark()], _InFlight(on_host._storage), on_host.nbytes)
        if on_host is not None and waits:
            # The host's side may be pinned, and then the copy has not touched it yet.
            queue.wait()
    except BaseException:
        if on_host is not None:  # The caller will let go of memory that the copy may still use.
            with queue.gpu.current():
                cuda.cuStreamSynchronize(queue.handle)
        raise


def _copy(queue: CudaQueue, target: Tensor, source: Tensor) -> Any:
    to, start, nbytes = target._address, source._address, target.nbytes
    if source.device is CPU:
        outcome = cuda.cuMemcpyHtoDAsync(to, start, nbytes, queue.handle)
    elif target.device is CPU:
        outcome = cuda.cuMemcpyDtoHAsync(to, start, nbytes, queue.handle)
    else:
        peer = usage_of(source._storage).writers[0]
        assert isinstance(peer, CudaQueue)
        ends = (to, queue.gpu.context, start, peer.gpu.context)
        outcome = cuda.cuMemcpyPeerAsync(*ends, nbytes, queue.handle)
    return outcome
