"""Test inputs in awkward layouts, and comparison with float64 PyTorch."""

import gc
import itertools
import os
import subprocess
import sys
import types
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

import adapter as ad

ROOT = Path(__file__).parent.parent
FLOATS = [torch.float32, torch.float16, torch.bfloat16]
LAYOUTS = ["dense", "offset", "stepped", "transposed", "flipped"]
# Ops compute in float32 and round once, so 16-bit results get half a unit in the last place.
RELATIVE = {torch.float64: 1e-12, torch.float32: 2e-6, torch.float16: 2**-11, torch.bfloat16: 2**-8}
# Float32 rounding of the terms of a sum, as a fraction of their typical size.
FLOAT32_NOISE = 2e-6
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
# The ops that cannot run on fake tensors.
SIZED_BY_DATA = {
    "bincount",
    "masked_select",
    "nonzero",
    "repeat_interleave",
    "unique",
    "unique_consecutive",
}


def randn(*shape, dtype=torch.float32, seed=0):
    generator = torch.Generator().manual_seed(zlib.crc32(repr((shape, seed)).encode()))
    return torch.randn(shape, generator=generator, dtype=torch.float64).to(dtype)


def put(values, device, layout="dense"):
    """Our own copy of `values`, laid out as asked. The gaps hold NaN or ones, never zeros."""
    if values is None:
        return None
    if layout == "dense" or values.ndim == 0:
        return ad.from_dlpack(values.clone(memory_format=torch.contiguous_format)).to(device)
    if layout == "transposed":
        return put(values.permute(*reversed(range(values.ndim))), device).T
    if layout == "flipped":
        backwards = (slice(None, None, -1),) * values.ndim
        # PyTorch cannot flip the wide unsigned integers.
        signed = values.to(_SIGNED.get(values.dtype, values.dtype))
        return put(signed.flip(list(range(values.ndim))).to(values.dtype), device)[backwards]
    width = values.shape[-1]
    part = {"offset": slice(1, width + 1), "stepped": slice(1, 2 * width + 1, 2)}[layout]
    filler = float("nan") if values.is_floating_point() else 1
    padded = torch.full((*values.shape[:-1], part.stop + 2), filler, dtype=values.dtype)
    padded[..., part] = values
    return put(padded, device)[..., part]


def get(tensor):
    return torch.from_dlpack(tensor.to("cpu"))


def assert_close(actual, expected, dtype, noise=FLOAT32_NOISE):
    """`expected` is the unrounded float64 result, and `noise` the absolute error allowed."""
    actual = get(actual)
    assert actual.dtype == dtype
    torch.testing.assert_close(
        actual.double(), expected.double(), rtol=RELATIVE[dtype], atol=noise, equal_nan=True
    )


def assert_equal(actual, expected):
    torch.testing.assert_close(get(actual), expected, rtol=0, atol=0, equal_nan=True)


def numpy_import(x):
    """`np.from_dlpack`, but writable with NumPy 2.1 too. x must outlive it."""
    interface = np.from_dlpack(x).__array_interface__
    interface["data"] = interface["data"][0], False
    return np.asarray(types.SimpleNamespace(__array_interface__=interface))


def sweep(quick, *choices):
    """Every combination. Only those in `quick` run without `--full`."""
    return [
        pytest.param(*case, marks=() if case in quick else pytest.mark.full)
        for case in itertools.product(*choices)
    ]


# For an op that only arranges kernels which other tests launch: on a GPU it needs `--full`.
quick_on_cpu = pytest.mark.parametrize(
    "device",
    [
        pytest.param("cpu", marks=pytest.mark.cpu),
        pytest.param("cuda:0", marks=[pytest.mark.gpu, pytest.mark.full]),
    ],
)


def settled_gpu_counts():
    """The simulator's live handles, allocations and streams, once all that can go has gone."""
    from tests import simulator

    counts = None
    while True:  # Letting go of one thing, such as a stream, may leave the next to be collected.
        gc.collect(), ad.synchronize()
        before = counts
        counts = simulator.live_handles(), simulator.live_allocations(), simulator.live_streams()
        if counts == before:
            return counts


def run_python(*arguments, check=True, **environment):
    """Run a child interpreter in the checkout."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": path} | environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert not (check and done.returncode), done.stdout + done.stderr
    return done
