"""The table in docs/exchange.md, and a check of one cell with each library's own means."""

import contextlib
import ctypes
import re
import sys
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
import torch

import adapter as ad
import interop
from tests.support import ROOT

CONVERT = {
    "adapter": ad.from_dlpack,
    "NumPy": interop.to_numpy,
    "PyTorch": interop.to_torch,
    "JAX": interop.to_jax,
    "CuPy": interop.to_cupy,
}
TYPES = {
    "adapter": ("adapter", "Tensor"),
    "NumPy": ("numpy", "ndarray"),
    "PyTorch": ("torch", "Tensor"),
    "JAX": ("jax", "Array"),
    "CuPy": ("cupy", "ndarray"),
}
FOUR_BIT = ("float4_e2m1fn", "int4", "uint4")


class Cell(NamedTuple):
    source: str
    place: str
    dtype: str
    destination: str
    outcome: str
    mark: str

    def __str__(self):
        return f"{self.source}-{self.place}-{self.dtype}-{self.destination}"


def documented_cells():
    page = (ROOT / "docs/exchange.md").read_text(encoding="utf-8")
    text = page.split("exchange_table.py. -->")[1].split("<!--")[0]
    groups = {
        name: re.findall("`(.*?)`", members)
        for name, members in re.findall(r"- \*\*(.*)\*\*: (.*)", text)
    }
    head, _, *rows = [line[2:-2].split(" | ") for line in text.splitlines() if line[:1] == "|"]
    return [
        Cell(
            *origin.split(", "), dtype, title[3:], cell.rstrip(" †‡"), cell[-1] * (cell[-1] in "†‡")
        )
        for origin, names, *cells in rows
        for name in names.split(", ")
        for dtype in groups[name]
        for title, cell in zip(head[2:], cells, strict=True)
    ]


def numpy_dtype(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def aligned(values, offset=0):
    """A copy that starts `offset` bytes past a multiple of 64."""
    memory = np.zeros(values.nbytes + 64 + offset, np.uint8)
    start = -memory.ctypes.data % 64 + offset
    result = memory[start:][: values.nbytes].view(values.dtype).reshape(values.shape)
    result[...] = values
    return result


def sample(name, shape=(4, 6)):
    """Every code of a 4-bit dtype; otherwise random bits, so that narrowing would show."""
    dtype, random = numpy_dtype(name), np.random.default_rng(0)
    count = int(np.prod(shape)) * dtype.itemsize
    limit = 16 if name in FOUR_BIT else 2 if name == "bool" else 256
    codes = random.permutation(max(count, limit))[:count] % limit
    return aligned(codes.astype(np.uint8).view(dtype).reshape(shape))


def packed_bytes(values):
    codes = np.append(values.view(np.uint8).ravel(), np.uint8(0))
    return (codes[:-1:2] | codes[1::2] << 4).tobytes()


def unpacked(data, dtype, shape):
    pairs = np.frombuffer(data, np.uint8)
    codes = np.stack([pairs & 15, pairs >> 4], -1).ravel()
    return codes[: int(np.prod(shape))].view(dtype).reshape(shape)


def make(library, place, values):
    device, name = "cpu" if place == "CPU" else "cuda", values.dtype.name
    if library == "NumPy":
        return values
    if library == "adapter":
        return ad.from_dlpack(values, copy=True).to(device)
    if library == "JAX":
        jax = sys.modules["jax"]
        return jax.device_put(values.copy(), jax.devices(device)[0])
    if library == "CuPy":
        return sys.modules["cupy"].asarray(values.view(np.uint8)).view(values.dtype)
    data = packed_bytes(values) if name in FOUR_BIT else values.tobytes()
    rows = torch.tensor(list(data), dtype=torch.uint8, device=device).reshape(len(values), -1)
    return rows.view(getattr(torch, f"{name}_x2" if name in FOUR_BIT else name))


def address_of(x):
    if isinstance(x, np.ndarray):
        return x.ctypes.data
    if hasattr(x, "unsafe_buffer_pointer"):
        return x.unsafe_buffer_pointer()
    return x.data_ptr() if hasattr(x, "data_ptr") else x.data.ptr


def library_of(x):
    (found,) = [
        library
        for library, (module, name) in TYPES.items()
        if isinstance(x, getattr(sys.modules.get(module), name, ()))
    ]
    return found


def values_of(x):
    """As a NumPy array, read without the exchange code."""
    library = library_of(x)
    if library in ("NumPy", "JAX"):
        return np.asarray(x)
    if library == "CuPy":
        return x.get()
    name, shape = str(x.dtype).removeprefix("torch."), tuple(x.shape)
    if library == "adapter":
        host = x.contiguous().to("cpu")
        data = ctypes.string_at(host.data_ptr(), host.nbytes)
    else:
        bits = x.view({1: torch.uint8, 2: torch.int16}.get(x.element_size(), x.dtype))
        data = bits.cpu().numpy().tobytes()
        if name.endswith("_x2"):
            name, shape = name.removesuffix("_x2"), (*shape[:-1], 2 * shape[-1])
    if name in FOUR_BIT:
        return unpacked(data, numpy_dtype(name), shape)
    return np.frombuffer(data, numpy_dtype(name)).reshape(shape)


def assert_same(x, expected):
    actual = values_of(x)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


def check_cell(cell):
    """JAX and CuPy must have been imported if the cell names them."""
    values, convert = sample(cell.dtype), CONVERT[cell.destination]
    jax = sys.modules["jax"] if "JAX" in (cell.source, cell.destination) else None
    is_wide = cell.dtype in ("int64", "uint64", "float64", "complex128")
    with jax.enable_x64(is_wide) if jax else contextlib.nullcontext():
        source = make(cell.source, cell.place, values)
        shares = {
            "shared": {None: True, False: True, True: False},
            "shared (x64)": {None: True, False: True, True: False},
            "copied": {None: False, True: False},
            "copied (read-only)": {None: False, False: True, True: False},
            "refused": {},
        }[cell.outcome]
        for copy in (None, False, True):
            if copy not in shares:
                with pytest.raises(BufferError):
                    convert(source, copy=copy)
                continue
            result = convert(source, copy=copy)
            assert library_of(result) == cell.destination
            assert (address_of(result) == address_of(source)) == shares[copy]
            assert_same(result, values)
    if cell.outcome == "shared (x64)":
        with jax.enable_x64(False), pytest.raises(BufferError, match="would narrow"):
            convert(source)
