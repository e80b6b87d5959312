"""Operands of any dtype and layout, which take no kernel to make, and comparison with NumPy."""

import ml_dtypes
import numpy as np

import adapter as ad
import interop

NUMPY = {ad.bfloat16: ml_dtypes.bfloat16} | {
    dtype: np.dtype(dtype.name)
    for dtype in (ad.float16, ad.float32, ad.float64, ad.complex64, ad.complex128)
}
# One rounding to the result's dtype, and the error of a few operations in the compute type.
ROUNDING = {ad.float16: 2**-11, ad.bfloat16: 2**-8}
NOISE = {ad.float64: 1e-14, ad.complex128: 1e-14}


def draw(rng, shape, dtype=ad.float32):
    """Values that `dtype` holds exactly, in double precision."""
    values = rng.normal(size=shape) + (1j * rng.normal(size=shape) if dtype.is_complex else 0)
    return widened(np.asarray(values).astype(NUMPY[dtype]))


def widened(values):
    return values.astype(np.complex128 if np.iscomplexobj(values) else np.float64)


def put(values, device, dtype=ad.float32):
    return ad.from_numpy(np.array(values, order="C").astype(NUMPY[dtype])).to(device)


def scattered(rng, values, device, dtype=ad.float32, steps=(1, 1, 2)):
    """The values with their axes in any order, and with NaN before and between them."""
    order = rng.permutation(values.ndim).tolist()
    stored = values.transpose(order)
    padded = np.full([2 * size + 1 for size in stored.shape], np.nan, values.dtype)
    index = []
    for size in stored.shape:
        step, start = int(rng.choice(steps)), int(rng.integers(2))
        forwards = slice(start, start + size * step, step)
        index.append(forwards if step > 0 else slice(2 * size, size, -1))
    padded[tuple(index)] = stored
    return put(padded, device, dtype)[tuple(index)].permute(np.argsort(order).tolist())


def get(x):
    return widened(interop.to_numpy(x.to("cpu")))


def assert_close(actual, expected, dtype=ad.float32, size=None):
    """`size` bounds the magnitudes that were added up to give each element."""
    assert (actual.dtype, actual.shape) == (dtype, np.shape(expected))
    size = np.abs(expected) if size is None else size
    allowed = ROUNDING.get(dtype, 0) * (np.abs(expected) + 2**-13) + NOISE.get(dtype, 2e-6) * size
    found = get(actual)
    with np.errstate(invalid="ignore"):
        same = (found == expected) | (np.isnan(found) & np.isnan(expected))
        assert np.all(same | (np.abs(found - expected) <= allowed)), f"{found}\n!=\n{expected}"


def run(setting, function, *arguments, **options):
    """The result, after checking that cuTENSOR took part exactly where it is there."""
    explanation = ad.explain(function, *arguments, **options)
    libraries = {step.library for step in explanation.steps}
    assert ("cuTENSOR" in libraries) == (setting == "cuTENSOR"), explanation
    return explanation.result
