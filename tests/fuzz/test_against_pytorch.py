"""Each op that PyTorch has under the same name, on empty tensors and on NaN and infinity."""

import contextlib
import math
import random
import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import adapter as ad
from tests.fuzz import calls, mutations, seeds
from tests.fuzz.operands import Array, Quantized, found_in, mapped

SHARED = [
    name
    for name in ad.ops.__all__
    if not name.endswith("_") and any(callable(getattr(home, name, None)) for home in (torch, F))
]
# Where PyTorch's answer to an infinity comes from how one of its kernels arranges the formula.
ONLY_NAN = {
    "binary_cross_entropy_with_logits": ["x", "target"],  # NaN there, and the limit here.
    "grid_sample": ["grid"],  # An infinite coordinate is outside, and reads 0 here.
    "group_norm": ["weight"],  # PyTorch forms x * w - mean * w, which is inf - inf.
}
# Empty inputs that PyTorch gets wrong.
MISJUDGED = {
    "conv1d": lambda weight, **_: weight.shape[1] == 0,  # It drops the output's channels.
    "pixel_unshuffle": lambda x, **_: 0 in x.shape,  # It returns x as it is.
    "index_add": lambda x, dim, **_: x.shape[dim] == 0,  # It takes indices into nothing.
}
MOST_ELEMENTS = 10_000
QUICK = random.Random(0).sample(SHARED, 8)
every_op = pytest.mark.parametrize(
    "op", [pytest.param(op, marks=[pytest.mark.full] * (op not in QUICK)) for op in SHARED]
)


def ours(op, arguments):
    given = mapped(lambda x: ad.from_numpy(x.numpy()), arguments)
    return [x.numpy() for x in found_in(calls.invoke(f"ops.{op}", given), ad.Tensor)]


def in_float64(x):
    """PyTorch's plain kernels take it, where oneDNN's have rules of their own."""
    values = torch.from_numpy(x.numpy())
    return values.double() if x.dtype is ad.float32 else values


def theirs(op, arguments):
    """Leading arguments go by position, and the rest by name. None if PyTorch refuses."""
    given = mapped(in_float64, arguments)
    given = mapped(lambda dtype: getattr(torch, dtype.name), given, ad.DType)
    positional = []
    for key, parameter in seeds.parameters_of(f"ops.{op}").items():
        if key not in given or parameter.kind is parameter.KEYWORD_ONLY:
            break
        if parameter.kind is parameter.VAR_POSITIONAL and op == "einsum":
            positional += given.pop(key)
        elif parameter.default is parameter.empty:
            positional.append(given.pop(key))
    given = {"dim" if key == "dims" and op != "roll" else key: x for key, x in given.items()}
    for home in (F, torch):
        with contextlib.suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            results = getattr(home, op)(*positional, **given)
            results = results if isinstance(results, list | tuple) else [results]
            return [np.asarray(torch.as_tensor(x).resolve_conj()) for x in results]
    return None


def agree(actual, expected):
    return len(actual) == len(expected) and all(
        a.shape == b.shape and np.allclose(a, b, 1e-3, 1e-3, equal_nan=True)
        for a, b in zip(actual, expected, strict=True)
    )


def difference(actual, expected):
    for a, b in zip(actual, expected, strict=False):
        if a.shape != b.shape:
            return f"shape {a.shape}, not {b.shape}"
        if (wrong := ~np.isclose(a, b, 1e-3, 1e-3, equal_nan=True)).any():
            return f"{a[wrong][:4]}, not {b[wrong][:4]}"
    return f"{len(actual)} results, not {len(expected)}"


def shared_calls(op):
    """Calls that mean the same to both libraries, since they give the same result."""
    for number in range(12):
        draw = random.Random(f"{op} {number}")
        arguments = seeds.seed(f"ops.{op}", draw)
        gentle = {mutations.resize: 1, mutations.add_batch: 1}
        arguments = mutations.mutated(f"ops.{op}", arguments, draw, gentle, number % 3)
        tensors = found_in(arguments)
        if any(isinstance(x, Quantized) or x.dtype is ad.bfloat16 for x in tensors):
            continue
        if sum(math.prod(x.shape) for x in tensors) > MOST_ELEMENTS:
            continue
        if (expected := theirs(op, arguments)) is not None:
            with contextlib.suppress(ValueError, TypeError, IndexError):
                if agree(ours(op, arguments), expected):
                    yield arguments, draw


def with_specials(op, arguments, draw):
    floats = [x for x in found_in(arguments, Array) if x.dtype.is_floating_point]
    if not floats:
        return None
    chosen = draw.choice(floats)
    values = chosen.numpy().flatten().tolist()
    only_nan = any(arguments.get(key) is chosen for key in ONLY_NAN.get(op, ()))
    for _ in range(draw.randint(1, 2)):
        values[draw.randrange(len(values))] = (
            math.nan if only_nan else draw.choice(mutations.SPECIALS)
        )
    return mapped(lambda x: replace(x, values=tuple(values)) if x is chosen else x, arguments)


def emptied(op, arguments, draw):
    changed = mutations.make_empty(op, arguments, draw)
    return None if op in MISJUDGED and MISJUDGED[op](**changed) else changed


def compare(op, change):
    for arguments, draw in shared_calls(op):
        changed = change(op, arguments, draw)
        if changed and (expected := theirs(op, changed)) is not None:
            actual = ours(op, changed)
            assert agree(actual, expected), f"{changed}: {difference(actual, expected)}"


@every_op
def test_nan_and_infinity(op):
    compare(op, with_specials)


@every_op
def test_empty_tensors(op):
    compare(op, emptied)


@pytest.mark.full
def test_most_ops_are_in_fact_compared():
    assert sum(any(shared_calls(op)) for op in SHARED) >= 230
