"""What a tensor is made of, and whether its values exist yet."""

from __future__ import annotations

from typing import Self

from .layout import Layout
from .methods import TensorMethods
from .storage import Storage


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
        return self._address

    def storage(self) -> Storage:
        """The memory that this tensor shares with its views."""
        self._check_real("storage")
        self._storage._writable = self._layout.writable
        return self._storage

    def synchronize(self) -> Self:
        """Wait until the values are final, and raise any error that was deferred."""
        self._storage.synchronize()
        return self

    def _check_real(self, op: str) -> None:
        if self._layout.fake:
            raise RuntimeError(f"{op}: the tensor is fake; load_state_dict gives it values")

    def _check_readable(self, op: str) -> None:
        """Raise unless the host may look at the values now."""
        self._check_real(op)

    def _shows_values(self) -> bool:
        """Whether reading would neither raise nor run recorded work."""
        return not self._layout.fake

    def _lend(self, op: str, consumer_stream: int | None) -> None:
        """Make `_address` valid, and safe for another library to read and write on its stream."""
        self._check_real(op)
        self._storage.hand_over(consumer_stream)

    def _bind(self, other: TensorState) -> None:
        """Become the same view as `other`."""
        self._layout, self._address, self._storage = other._layout, other._address, other._storage

    def _alias(self) -> Self:
        alias = object.__new__(type(self))
        alias._bind(self)
        return alias
