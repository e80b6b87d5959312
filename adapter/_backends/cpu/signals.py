"""Lowerings for resampling and the Fourier transform."""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._core.blending import Blend
from ..._core.formula import operands
from ..._core.fourier import Fourier
from ..._core.layout import ceil_div
from ..._kernels.cpu.blend import blend
from ..._kernels.cpu.elementwise import PIECE
from ..rows import Elements
from .launch import launch
from .python_threads import sharing_rows

_PRODUCT = operator.mul(*operands(2))


def lower_blend(work: Blend) -> None:
    arrays, offsets = work.first_taps(), work.offsets
    rows = Elements(arrays)
    launch(
        work.out.program,
        blend,
        [rows.extents, rows.width, *map(rows, arrays), offsets.shape[0], offsets.strides[0]],
        items=rows.count * ceil_div(rows.width, PIECE),
        work=2 * offsets.numel,
    )


def lower_fourier(work: Fourier) -> None:
    program, x = work.out.program, work.x if work.x.is_dense else work.x.copy()
    out = work.out if work.out.is_dense else program.empty(work.out.shape, work.out.dtype)
    transform = np.fft.fft if x.dtype.is_complex else np.fft.rfft
    # Unscaled, NumPy would compute in float64, at a third of the speed. So the scale is undone.
    norm: Any = "ortho" if work.normalized else "forward"
    rows = x.numel // x.shape[-1]
    forms = [(v.dtype.name, ctypes.c_byte * (v.numel * v.dtype.itemsize)) for v in (out, x)]

    def transform_rows(target: NDArray[Any], source: NDArray[Any]) -> None:
        with np.errstate(all="ignore"):
            transform(source, norm=norm, out=target)

    shared = sharing_rows(transform_rows, rows, x.numel)

    def run(*addresses: int) -> None:
        shared(
            *(
                np.frombuffer(memoryview(memory.from_address(address)), dtype).reshape(rows, -1)
                for (dtype, memory), address in zip(forms, addresses, strict=True)
            )
        )

    program.launch(run, [out, x], "NumPy", transform.__name__)
    if not work.normalized:
        numbers = out.parts()[0].restride((2 * out.numel,), (1,))
        program.map(numbers, _PRODUCT, numbers, float(x.shape[-1]), compute=numbers.dtype)
    if out is not work.out:
        program.copy(work.out, out)


LOWERINGS: dict[type, Callable[[Any], None]] = {Blend: lower_blend, Fourier: lower_fourier}
