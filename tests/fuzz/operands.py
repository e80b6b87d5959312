"""Descriptions of tensors, which are cheap to change, and the tensors that they describe."""

import ctypes
import math
from dataclasses import dataclass, replace

import numpy as np

import adapter as ad
from adapter._core import dtype as dtypes
from adapter._core.layout import byte_span, dense_strides, intern_layout
from adapter._core.qtensor import make_qtensor
from adapter._core.schemes import Format
from adapter._core.tensor import make_tensor
from adapter.ops._sources.adoption import footprint_of

# "far" spreads one axis past 2^31 elements, and "unused" has wild strides that no step takes.
VIEWS = ("offset", "unaligned", "stepped", "padded", "transposed", "flipped", "far", "unused")
SELF_OVERLAPPING = ("broadcast", "windows")
MAX_ELEMENTS = 1 << 21
# Sums of their products are exact, so the order of a sum hardly matters.
_EIGHTHS = np.random.default_rng(0).integers(-16, 17, 1021) / 8


class Unbuildable(Exception):
    pass


@dataclass(frozen=True)
class Array:
    """`values` repeat until they fill the shape. Without any, it holds small numbers."""

    shape: tuple
    dtype: ad.DType = ad.float32
    values: tuple = ()
    layout: str = "dense"
    writable: bool = True

    def __repr__(self):
        values = f" of {list(self.values[:12])}" if self.values else ""
        layout = f" {self.layout}" * (self.layout != "dense") + " read-only" * (not self.writable)
        return f"<{self.dtype}{list(self.shape)}{layout}{values}>"

    def numpy(self):
        """In a dtype that holds the values exactly."""
        if self.values:
            pool = np.array(self.values, object)
        else:
            pool = np.roll(_EIGHTHS, sum(self.shape) % 1021)
            pool = pool + 1j * pool[::-1] if self.dtype.is_complex else pool
        held = np.dtype(dtypes.exact_holder(self.dtype).name)
        if held.kind in "iub":
            pool = np.array([_whole(n) % 2**64 for n in pool[:64]], np.uint64)
        elif held.kind == "f" and self.values:
            pool = np.array([n.real for n in pool])
        with np.errstate(all="ignore"):
            return np.resize(pool.astype(held), self.shape)


@dataclass(frozen=True)
class Quantized:
    format: Format
    layout: str = "dense"

    def __repr__(self):
        return f"<QTensor {self.format} {self.layout}>"

    @property
    def shape(self):
        return self.format.shape

    def parts(self):
        # With codes this low, the scales that some schemes keep among them are finite.
        codes = tuple(np.random.default_rng(1).integers(0, 48, 61).tolist())
        layout = self.layout if self.layout in ("offset", "padded") else "dense"
        parts = [Array(self.format.codes_shape, self.format.codes_dtype, codes, layout)]
        if (shape := self.format.scales_shape) is not None:
            parts.append(Array(shape, values=(0.125, 0.03125, 0.0625)))
            parts += [Array(shape, values=(1.0, 0.0))] * self.format.is_affine
        return parts


def _whole(number):
    return int(number.real) if math.isfinite(number.real) else 0


def described(value):
    if isinstance(value, ad.QTensor):
        return Quantized(value._format)
    if isinstance(value, ad.Tensor):
        values = () if value.is_fake else tuple(value.flatten().tolist())
        return Array(tuple(value.shape), value.dtype, values)
    return type(value)(map(described, value)) if type(value) in (list, tuple) else value


def mapped(function, value, kinds=Array | Quantized):
    if type(value) in (list, tuple):
        return type(value)(mapped(function, member, kinds) for member in value)
    if type(value) is dict:
        return {name: mapped(function, member, kinds) for name, member in value.items()}
    return function(value) if isinstance(value, kinds) else value


def found_in(value, kinds=Array | Quantized):
    found = []
    mapped(found.append, value, kinds)
    return found


def dense(value):
    return mapped(
        lambda x: x if x.layout in SELF_OVERLAPPING else replace(x, layout="dense"), value
    )


def _strides(x):
    shape, strides = x.shape, dense_strides(x.shape)
    if not shape or x.dtype in dtypes.PACKED:
        return strides
    return {
        "stepped": tuple(2 * stride for stride in strides),
        "padded": dense_strides((*shape[:-1], shape[-1] + 3)),
        "transposed": dense_strides(shape[::-1])[::-1],
        "flipped": tuple(-stride for stride in strides),
        "unused": tuple(
            (2**62, -(2**48), 2**31, -1, 0)[(sum(shape) + axis) % 5]
            if n == 1 or 0 in shape
            else step
            for axis, (n, step) in enumerate(zip(shape, strides, strict=True))
        ),
        "broadcast": (0,) * len(shape),
        "windows": (1,) * len(shape),
    }.get(x.layout, strides)


def _bits(x):
    values = x.numpy()
    if x.dtype not in dtypes.NOT_IN_NUMPY:
        return values
    return np.frombuffer(ad.from_numpy(values).cast(x.dtype).bytes(), f"u{x.dtype.itemsize}")


class Built:
    """The tensors of one call. Each has a block to itself, exactly as long as it reaches."""

    def __init__(self, device, guards):
        self._device, self._guards = ad.Device(device), guards
        self.blocks, self._made = [], {}

    def __call__(self, x):
        """One description that stands in two places gives one tensor."""
        if id(x) not in self._made:
            try:
                self._made[id(x)] = x, self._build(x)
            except MemoryError:
                raise Unbuildable from None
        return self._made[id(x)][1]

    def _build(self, x):
        if isinstance(x, Quantized):
            return make_qtensor(x.format, [self(part) for part in x.parts()])
        if len(x.shape) > 64 or math.prod(filter(None, x.shape)) * x.dtype.itemsize > 2**62:
            raise Unbuildable
        if x.layout == "fake":
            return ad.Tensor.fake(ad.FakeTensor(x.shape, x.dtype, self._device))
        if math.prod(x.shape) > MAX_ELEMENTS:
            raise Unbuildable
        if (
            x.layout == "far"
            and x.dtype not in dtypes.PACKED
            and (spread := self._spread(x)) is not None
        ):
            return spread
        strides, size = _strides(x), x.dtype.itemsize
        is_unaligned = x.layout == "unaligned" and self._device.type == "cpu"
        low, end = (0, 0) if 0 in x.shape else byte_span(x.shape, strides, x.dtype)
        start = size * (x.layout == "offset") + is_unaligned - low
        content = np.full(start + end, self._guards.filler, np.uint8)
        own = np.zeros(start + end, bool)
        if x.dtype in dtypes.PACKED and end:
            content[start:], own[start:] = _bits(x), True
        elif end:
            bits, steps = (
                _bits(x).reshape(x.shape),
                [size * stride * (n > 1) for n, stride in zip(x.shape, strides, strict=True)],
            )
            np.ndarray(x.shape, bits.dtype, content, start, steps)[...] = bits
            np.ndarray(x.shape, f"S{size}", own, start, steps)[...] = b"\1" * size
        if is_unaligned:
            content, own = (np.append(each, each[:1]) for each in (content, own))
        storage = self._placed(content, 1 if is_unaligned else size)
        address = storage.data_ptr() + start
        low_bits = address % self._device._max_alignment
        layout = footprint_of(x.dtype, x.shape, strides, low_bits, self._device, x.writable).layout
        tensor = make_tensor(layout, address, storage)
        self.blocks.append((tensor, storage, content, own))
        return tensor

    def _spread(self, x):
        """Only the pages that hold its elements are ever given memory."""
        axes = [axis for axis, n in enumerate(x.shape) if 1 < n < 130]
        if not axes or 0 in x.shape:
            return None
        axis = axes[sum(x.shape) % len(axes)]
        rest, step = (
            (*x.shape[:axis], *x.shape[axis + 1 :]),
            2**31 // (x.shape[axis] - 1) // 64 * 64 + 64,
        )
        strides = list(dense_strides(rest))
        strides.insert(axis, step)
        nbytes = byte_span(x.shape, strides, x.dtype)[1]
        if self._device.type == "cpu":
            storage = self._guards.sparse_storage(nbytes)
        else:
            storage = ad.Storage(nbytes, self._device)
        alignment = self._device._max_alignment
        writable, layout = (
            intern_layout(x.dtype, x.shape, tuple(strides), alignment, self._device, flag)
            for flag in (True, x.writable)
        )
        source = self._build(replace(x, layout="dense"))
        make_tensor(writable, storage.data_ptr(), storage).copy_(source)
        return make_tensor(layout, storage.data_ptr(), storage)

    def _placed(self, content, alignment):
        if self._device.type != "cpu":
            return ad.from_numpy(content).to(self._device).storage()
        storage = self._guards.storage(content.size, alignment)
        ctypes.memmove(storage.data_ptr(), content.ctypes.data, content.size)
        return storage

    def strays(self, written):
        """The tensors whose block has changed, other than in the elements of `written` ones."""
        for tensor, storage, content, own in self.blocks:
            changed = bytes_of(storage) != content
            if any(tensor is x for x in written):
                changed &= ~own
            if changed.any():
                yield tensor


def bytes_of(storage):
    facts = (ad.uint8, (storage.nbytes,), (1,), 1, storage.device, True)
    return make_tensor(intern_layout(*facts), storage.data_ptr(), storage).to("cpu").numpy()


def lies_in_its_storage(x):
    if x.is_fake or not x.numel():
        return True
    low, end = byte_span(x.shape, x.stride(), x.dtype)
    start = x.data_ptr() - x.storage().data_ptr()
    return start + low >= 0 and start + end <= x.storage().nbytes


def values_of(x):
    """A NumPy copy, or None if there is nothing to read or too much."""
    if x.is_fake or math.prod(filter(None, x.shape)) > MAX_ELEMENTS:
        return None
    if x.is_quantized:
        return values_of(x.codes)
    return x.to("cpu").to(dtypes.exact_holder(x.dtype)).numpy().copy()
