"""Where a tensor lives."""

from __future__ import annotations

import re
from typing import Any, Protocol


class Device:
    """`Device("cpu")` or `Device("cuda:0")`; `"cuda"` is GPU 0. There is one object for each."""

    __slots__ = ("_max_alignment", "index", "type")

    type: str
    index: int
    _max_alignment: int

    def __new__(cls, name: Device | str) -> Device:
        text = str(name)
        if known := _DEVICES.get(text):
            return known
        match = re.fullmatch(r"cpu(?::0)?|cuda(?::([0-9]{1,4}))?", text)
        if match is None:
            raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N'; got {name!r}")
        device = super().__new__(cls)
        device.type = text.partition(":")[0]
        device.index = int(match[1] or 0)
        # What the allocator guarantees, and so the most that a plan may ask about.
        device._max_alignment = 64 if device.type == "cpu" else 256
        return _DEVICES.setdefault(str(device), device)

    def __str__(self) -> str:
        return "cpu" if self.type == "cpu" else f"cuda:{self.index}"

    def __repr__(self) -> str:
        return f"Device('{self}')"

    def __reduce__(self) -> tuple[Any, ...]:
        return Device, (str(self),)


class StreamLike(Protocol):
    """`adapter.Stream`, for the layers below it."""

    @property
    def device(self) -> Device: ...
    def query_idle(self) -> bool: ...


_DEVICES: dict[str, Device] = {}
CPU = Device("cpu")
