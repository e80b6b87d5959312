"""Spectra and sample rates of signals that lie along the last axis."""

from __future__ import annotations

import math

import numpy as np

from .._core import dtype as dtypes
from .._core.blending import Blend
from .._core.dtype import DType, compute_type
from .._core.formula import IDENTITY, operands
from .._core.fourier import Fourier
from .._core.layout import ceil_div
from .._core.primitives import Matmul
from .._core.value import Value
from ._declare import op
from ._elementwise import ANY, FLOATS, floating_type, real_type, result_type
from ._options import as_choice, as_float, as_int, as_positive
from ._padding import padded
from ._reduced_axes import parts_of
from ._resize_taps import Array
from ._tables import table_of

SAMPLE, WINDOW = operands(2)
# A filter bank with fewer entries is one matrix, zeros and all.
_MATRIX_ENTRIES = 1 << 18


@op()
def rfft(x: Value, n_fft: int | None = None, normalized: bool = False) -> Value:
    """The first n // 2 + 1 terms of the Fourier transform of x, cut or zero-extended to `n_fft`.

    `normalized` divides by sqrt(n). The result is complex64, or complex128 for float64.

    >>> ad.tensor([1.0, 0.0, -1.0, 0.0]).rfft().abs().tolist()
    [0.0, 2.0, 0.0]
    """
    precision = compute_type(floating_type(x))
    length = _length(x)
    n = _as_count("n_fft", length if n_fft is None else n_fft)
    out = x.program.result((*x.shape[:-1], n // 2 + 1), _complex_type(precision))
    signal = padded(x if x.dtype is precision else x.copy(precision), [(0, n - length)])
    x.program.emit(Fourier(out, signal, normalized))
    return out


@op()
def stft(
    x: Value,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Value | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool = True,
) -> Value:
    """The complex spectra `[..., bins, frames]` of windows of x, as `torch.stft`.

    Frames start `hop_length` apart, by default n_fft // 4. A window shorter than `n_fft` is
    centred, and the default one is all ones. `center` first pads x by n_fft // 2 on each side.

    >>> ad.ones(6).stft(4, 2, center=False).abs().tolist()
    [[4.0, 4.0], [0.0, 0.0], [0.0, 0.0]]
    """
    program, n = x.program, _as_count("n_fft", n_fft)
    precision = compute_type(real_type(floating_type(x, takes=ANY)))
    hop = _as_count("hop_length", n // 4 if hop_length is None else hop_length)
    width = _as_count("win_length", n if win_length is None else win_length)
    as_choice("pad_mode", pad_mode, ["constant", "reflect", "replicate", "circular"])
    if width > n or n > _length(x) + n // 2 * 2 * center:
        raise ValueError(f"n_fft {n} must be from win_length {width} to x's length {x.shape[-1]}")
    if window and (window.shape != (width,) or not result_type(window).is_floating_point):
        raise ValueError(f"window must be {width} floats; got {window.dtype}{list(window.shape)}")
    if onesided and x.dtype.is_complex:
        raise ValueError(f"x is {x.dtype}, so onesided must be False")

    signal = padded(x, [(n // 2, n // 2)], pad_mode) if center else x
    frames = _frames(signal, (signal.shape[-1] - n) // hop + 1, n, hop)
    if window is None:
        window = program.empty((width,), precision)
        program.map(window, IDENTITY, 1, compute=precision)
    window = padded(window, [((n - width) // 2, (n - width + 1) // 2)])
    spectral = _complex_type(precision)
    shaped = program.empty(frames.shape, spectral if x.dtype.is_complex else precision)
    for target, source in zip(parts_of(shaped), parts_of(frames), strict=True):
        program.map(target, SAMPLE * WINDOW, source, window, compute=precision)
    if not (onesided or x.dtype.is_complex):
        shaped = shaped.copy(spectral)
    # As in PyTorch, each frame's bins lie together.
    order = [*range(x.ndim - 1), x.ndim, x.ndim - 1]
    shape = (*x.shape[:-1], n // 2 + 1 if onesided else n, frames.shape[-2])
    out = program.result(shape, spectral, order)
    program.emit(Fourier(out.swap(-1, -2), shaped, normalized))
    return out


@op()
def resample(
    x: Value,
    orig_freq: int,
    new_freq: int,
    lowpass_filter_width: int = 16,
    rolloff: float = 0.945,
    beta: float | None = None,
) -> Value:
    """x at another sample rate, by a windowed sinc. T samples become ceil(T * new / orig).

    The filter passes `rolloff` of the lower rate's band and reaches `lowpass_filter_width` zero
    crossings each way. Its window is Hann's, or with `beta` Kaiser's. Equal rates copy.

    >>> ad.zeros(2, 441).resample(44100, 16000).shape
    (2, 160)
    """
    program, length, compute = x.program, _length(x), compute_type(result_type(x, takes=FLOATS))
    rates = _as_count("orig_freq", orig_freq), _as_count("new_freq", new_freq)
    old, new = (rate // math.gcd(*rates) for rate in rates)
    crossings = _as_count("lowpass_filter_width", lowpass_filter_width)
    cutoff = as_positive("rolloff", rolloff) * min(old, new) / old
    if rolloff > 1 or not (beta is None or 0 <= as_float("beta", beta) <= 700):
        raise ValueError(f"rolloff {rolloff} must be at most 1, and beta {beta} from 0 to 700")
    out = program.result((*x.shape[:-1], ceil_div(length * new, old)), x.dtype)
    if old == new or not out.numel:
        program.copy(out, x if out.numel else out)
        return out

    # Each `old` inputs give `new` outputs, the phases, with the same weights every time.
    reach, count, phases = (
        math.ceil(crossings / cutoff),
        ceil_div(length, old),
        min(new, out.shape[-1]),
    )
    span = (phases - 1) * old // new + 2 * reach + 1
    borders = (reach, max((count - 1) * old + span - reach - length, 0))
    frames = _frames(
        padded(x if x.dtype is compute else x.copy(compute), [borders]), count, span, old
    )
    results = program.empty((*x.shape[:-1], count, phases), compute)
    is_matrix = compute is dtypes.float32 and span * phases <= _MATRIX_ENTRIES
    bank = old, new, phases, reach, span if is_matrix else 0
    entries = phases * (span if is_matrix else 2 * reach + 1)
    filter_options = cutoff, crossings, beta, compute.name
    weights = table_of(program, _filter_weights, bank, *filter_options, entries=entries)
    if is_matrix:
        matrices = weights.broadcast((*x.shape[:-1], span, phases))
        program.emit(Matmul(results, frames, matrices, None, IDENTITY))
    else:
        tables = table_of(program, _filter_taps, *bank, entries=entries), weights
        strides = (phases, *[0] * x.ndim, 1)
        taps = [table.restride((2 * reach + 1, *results.shape), strides) for table in tables]
        program.emit(Blend(results, frames.narrow(x.ndim, 0, 1).broadcast(results.shape), *taps))
    joined = results.reshape((*x.shape[:-1], count * phases))
    program.copy(out, joined.narrow(x.ndim - 1, 0, out.shape[-1]))
    return out


def _filter_taps(old: int, new: int, phases: int, reach: int, span: int) -> Array:
    """`[taps, phases]`: the inputs around each phase, or with a `span` all of a frame's."""
    firsts = np.zeros(phases, np.int64) if span else np.arange(phases) * old // new
    return firsts + np.arange(span or 2 * reach + 1)[:, None]


def _filter_weights(
    bank: tuple[int, int, int, int, int],
    cutoff: float,
    crossings: int,
    beta: float | None,
    dtype: str,
) -> Array:
    old, new, phases, reach, _ = bank
    times = cutoff * (_filter_taps(*bank) - reach - np.arange(phases) * old / new)
    along = np.minimum(abs(times) / crossings, 1)
    if beta is None:
        window = np.cos(np.pi / 2 * along) ** 2
    else:
        window = np.i0(beta * np.sqrt(1 - along**2)) / np.i0(beta)
    weights: Array = np.where(along < 1, cutoff * np.sinc(times) * window, 0)
    return weights.astype(dtype)


def _frames(signal: Value, count: int, length: int, hop: int) -> Value:
    *outer, step = signal.strides
    return signal.restride((*signal.shape[:-1], count, length), (*outer, hop * step, step))


def _length(x: Value) -> int:
    if not x.shape:
        raise ValueError("x must have shape [..., samples]; got ()")
    return x.shape[-1]


def _as_count(name: str, value: object) -> int:
    if (count := as_int(name, value)) < 1:
        raise ValueError(f"{name} must be positive; got {value}")
    if count >= 2**63:
        raise ValueError(f"{name} must fit int64; got {value}")
    return count


def _complex_type(precision: DType) -> DType:
    return dtypes.complex128 if precision is dtypes.float64 else dtypes.complex64
