"""What a tensor is made of, and whether its values exist yet."""

from __future__ import annotations

from typing import Self

from .device import CPU
from .layout import Layout
from .locks import QUEUE_LOCK
from .methods import TensorMethods
from .queue import HOST
from .scopes import detours, refuse_capture, scopes
from .storage import Storage
from .usage import usage_of


class TensorState(TensorMethods):
    __slots__ = ("__weakref__", "_address", "_layout", "_storage")

    _layout: Layout
    _address: int
    _storage: Storage

    @property
    def is_fake(self) -> bool:
        return self._layout.fake

    def data_ptr(self) -> int:
        """The address of the first element."""
        self._check_real("data_ptr")
        return self.schedule()._address

    def storage(self) -> Storage:
        """The memory that this tensor shares with its views."""
        self._check_real("storage")
        storage = self.schedule()._storage
        storage._writable &= self._layout.writable
        return storage

    def schedule(self) -> Self:
        """Launch the traced work that this tensor depends on, without waiting for it."""
        self._storage._schedule()
        return self

    def synchronize(self) -> Self:
        """Wait until the values are final, and raise any error that was deferred."""
        refuse_capture("synchronize", "waits on the host")
        if not self._layout.fake:
            storage = self.schedule()._storage
            with QUEUE_LOCK:
                writers = usage_of(storage).writers
            for writer in writers:
                writer.synchronize()
        return self

    def _check_real(self, op: str) -> None:
        if self._layout.fake:
            raise RuntimeError(f"{op}: the tensor is fake; load_state_dict gives it values")

    def _check_readable(self, op: str) -> None:
        """Raise unless the host may look at the values now."""
        if detours or self._layout.fake:
            self._check_real(op)
            refuse_capture(op, "reads a tensor's values on the host")
            if scopes.tracing:
                raise RuntimeError(f"{op}: values cannot be read inside tracing(); leave it first")

    def _shows_values(self) -> bool:
        """Whether reading would neither raise nor run traced work."""
        in_scope = scopes.tracing or scopes.recorder is not None
        return not (self._layout.fake or self._storage._is_pending or in_scope)

    def _lend(self, op: str, consumer_stream: int | None) -> None:
        """Make `_address` valid, and safe for another library to read and write on its stream."""
        layout = self._layout
        # Memory that a stream has used may have been spoilt, even if the work is over.
        was_queued = self._storage._usage is not None
        if detours or was_queued or layout.fake or consumer_stream is not None:
            self._check_real(op)
            refuse_capture(op, "hands memory to another library")
            storage = self.schedule()._storage
            run_traced_readers(storage)
            queue = HOST if layout.device is CPU else usage_of(storage).writers[0]
            queue.lend(storage, consumer_stream)
        self._storage._shared = True

    def _bind(self, other: TensorState) -> None:
        """Become the same view as `other`."""
        other._storage._share(self, other)
        if scopes.recorder is not None:
            scopes.recorder.watch(self, "Tensor")

    def _alias(self) -> Self:
        alias = object.__new__(type(self))
        alias._bind(self)
        return alias


def run_traced_readers(storage: Storage) -> None:
    """Call it before storage changes, so that traced work sees the values of its own time."""
    if storage._usage is None and not storage._shared:
        return
    with QUEUE_LOCK:
        readers = [node for u in usage_of(storage).with_aliases() for node in u.traced or ()]
    if readers:
        readers[0].run_all(readers)
