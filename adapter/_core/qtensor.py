"""The QTensor: packed codes, and what it takes to read them as numbers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

from .device import Device
from .dtype import DType, float32
from .errors import check_pickle_version, named_errors
from .layout import Layout, Size, check_shape
from .schemes import SCHEMES, Format, named_format
from .tensor import Tensor, TensorLike

PART_NAMES = ("codes", "scales", "zero_points")
# Users store pickles. A change to the state takes a new number, and old ones stay readable.
# A pickle has the lowest that can describe it: only flattened rows need 2.
PLAIN_PICKLE_VERSION, PICKLE_VERSION = 1, 2


class QuantizedLayout:
    """What a plan may depend on. As a Layout does, it hashes by identity."""

    __slots__ = ("format", "parts")

    def __init__(self, format: Format, *parts: Layout) -> None:
        self.format = format
        self.parts = parts


_intern_layout = functools.lru_cache(maxsize=4096)(QuantizedLayout)


class QTensor:
    """A quantized tensor. `Tensor.quantize`, `Tensor.quantize_to_scheme` and `load` make one.

    `QTensor(codes, scheme, shape, ...)` shares the memory of existing codes and float32 scales;
    scales of other dtypes, and integer zero points, are converted. `axis` and `block_size` are
    those of `quantize` for the `affine_*` schemes; the others take the `axis` of
    `quantize_to_scheme`. `QTensor()` is empty.

    >>> codes = ad.tensor([[1, -2], [3, 4]], ad.int8)
    >>> ad.QTensor(codes, "int8", (2, 2), ad.tensor([0.5, 2.0])).dequantize().tolist()
    [[0.5, -1.0], [6.0, 8.0]]
    """

    __slots__ = ("__weakref__", "_exported", "_parts", "_quantized_layout")
    # Pickles hold the class's name, so it must be the public one.
    __module__ = "adapter"
    # `import adapter` attaches these, since they run ops.
    _assemble: ClassVar[Callable[..., tuple[Format, Sequence[Tensor]]]]
    _dequantize: ClassVar[Callable[..., Tensor]]

    _quantized_layout: QuantizedLayout
    # As far as the scheme has them, in the order of PART_NAMES. Nobody else holds these objects.
    _parts: tuple[Tensor, ...]
    # The parts as another library's compiler takes them. It is unset until one asks.
    _exported: Any

    def __init__(
        self,
        codes: TensorLike | None = None,
        scheme: str = "int8",
        shape: int | Sequence[int] = (0,),
        scales: TensorLike | float | None = None,
        zero_points: TensorLike | float | None = None,
        *,
        axis: int | None = None,
        block_size: int | None = None,
    ) -> None:
        with named_errors("QTensor"):
            given = (codes, scheme, shape, scales, zero_points, axis, block_size)
            self._hold(*QTensor._assemble(*given))

    def _hold(self, format: Format, parts: Sequence[Tensor]) -> None:
        self._parts = tuple([part._alias() for part in parts])
        self._quantized_layout = _intern_layout(format, *[part._layout for part in parts])
        self._exported = None
        del self._exported  # It is now unset, whether or not it was.

    @property
    def _format(self) -> Format:
        return self._quantized_layout.format

    @property
    def codes(self) -> Tensor:
        """The encoded rows. Codes of 8 bits have their own dtype, and all others are uint8."""
        return self._parts[0]._alias()

    @property
    def scales(self) -> Tensor | None:
        """float32, or None if the scheme keeps its scales among the codes."""
        return self._parts[1]._alias() if len(self._parts) > 1 else None

    @property
    def zero_points(self) -> Tensor | None:
        """float32 in the shape of the scales, or None."""
        return self._parts[2]._alias() if len(self._parts) > 2 else None

    @property
    def scheme(self) -> str:
        return self._format.scheme

    @property
    def axis(self) -> int | None:
        """The axis that the scales or the blocks run along, or None if there is one scale.

        In a named scheme, they run on over any later axes.
        """
        return self._format.axis

    @property
    def block_size(self) -> int:
        """The length of a block along `axis`, or 0 if there are no blocks."""
        return self._format.block_size

    @property
    def shape(self) -> Size:
        """The shape of the values."""
        return Size(self._format.shape)

    @property
    def ndim(self) -> int:
        return len(self._format.shape)

    @property
    def device(self) -> Device:
        return self._parts[0].device

    @property
    def nbytes(self) -> int:
        """The size of the codes, the scales and the zero points together."""
        return sum(part.nbytes for part in self._parts)

    @property
    def is_quantized(self) -> bool:
        return True

    @property
    def is_fake(self) -> bool:
        return any(part.is_fake for part in self._parts)

    def numel(self) -> int:
        return math.prod(self._format.shape)

    def quantized_view(self) -> Self:
        """This very object, which is quantized already."""
        return self

    def dequantize(self, dtype: DType = float32) -> Tensor:
        """The values, each decoded in float32 and rounded once to `dtype`."""
        return QTensor._dequantize(self, self._format.shape, dtype)

    def to(self, device: Device | str, non_blocking: bool = False) -> QTensor:
        """The same values on a device. It shares this one's memory if it is there already."""
        with named_errors("to"):
            target = Device(device)
        parts = [part.to(target, non_blocking=non_blocking) for part in self._parts]
        return make_qtensor(self._format, parts)

    def synchronize(self) -> Self:
        """Wait until the values are final, and raise any error that was deferred."""
        for part in self._parts:
            part.synchronize()
        return self

    def __repr__(self) -> str:
        return f"QTensor({self._format}, device='{self.device}'{', fake' * self.is_fake})"

    def __getstate__(self) -> tuple[Any, ...]:
        version = PICKLE_VERSION if self._format.is_flattened else PLAIN_PICKLE_VERSION
        return version, tuple(self._format), self._parts

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        with named_errors("unpickling a QTensor"):
            check_pickle_version(state[0], PICKLE_VERSION)
            _, fields, parts = state
            self._hold(stored_format(fields, parts), parts)

    def __copy__(self) -> QTensor:
        return make_qtensor(self._format, self._parts)

    def __deepcopy__(self, memo: dict[int, Any]) -> QTensor:
        return make_qtensor(self._format, [x.contiguous(force_copy=True) for x in self._parts])


def make_qtensor(format: Format, parts: Sequence[Tensor]) -> QTensor:
    """The parts have the format's shapes and dtypes, and the codes have dense rows."""
    qtensor = object.__new__(QTensor)
    qtensor._hold(format, parts)
    return qtensor


def parts_of(tensor: Tensor | QTensor) -> tuple[Tensor, ...]:
    return tensor._parts if isinstance(tensor, QTensor) else (tensor,)


def stored_format(fields: Sequence[Any], parts: Sequence[Tensor]) -> Format:
    """The format whose fields a file or a pickle gives, if these are exactly its parts."""
    scheme, shape, axis, block_size = fields
    if not isinstance(scheme, str) or scheme not in SCHEMES:
        raise ValueError(f"the scheme {scheme!r:.80} is unknown; a later release may have it")
    sizes = shape if isinstance(shape, list | tuple) else [None]
    if any(type(n) is not int or n < 0 for n in (*sizes, 0 if axis is None else axis, block_size)):
        raise ValueError(f"the shape, axis and block size must be counts; got {fields[1:]!r:.80}")
    check_shape(tuple(shape), float32)
    format = Format(scheme, tuple(shape), axis, block_size)
    if format.is_affine:
        is_possible = not block_size if axis is None else axis < len(shape)
    else:
        is_possible = format == named_format(scheme, format.shape, axis)
    if not is_possible:
        raise ValueError(f"{format} cannot have axis {axis} and block size {block_size}")
    wanted = [(format.codes_dtype, format.codes_shape)]
    if format.scales_shape is not None:
        wanted += [(float32, format.scales_shape)] * (2 if format.is_affine and parts[2:] else 1)
    if (found := [(part.dtype, tuple(part.shape)) for part in parts]) != wanted:
        raise ValueError(f"{format} has the parts {wanted}; got {found}")
    return format
