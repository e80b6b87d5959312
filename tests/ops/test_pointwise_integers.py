"""Pointwise ops on integers and bools, against Python's own integers, and type promotion."""

import itertools
import operator
import warnings

import numpy as np
import pytest
import torch

import adapter as ad
from tests.ops.test_pointwise_floats import BINARY, UNARY
from tests.support import assert_close, assert_equal, put

DTYPES = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]


def truncated(a, b):
    return b and abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def power(a, b):
    return pow(a, b, 2**64) if b >= 0 else a ** (b % 2) if abs(a) == 1 else 0


ORACLES = {
    "sub": operator.sub,
    "floor_divide": lambda a, b: b and a // b,
    "remainder": lambda a, b: b and a % b,
    "fmod": lambda a, b: b and a - truncated(a, b) * b,
    "pow": power,
    "maximum": max,
    "fmin": min,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_left_shift": lambda a, b: a << b if 0 <= b < 64 else 0,
    "bitwise_right_shift": lambda a, b: a >> (b if 0 <= b < 64 else 64),
    "lt": operator.lt,
    "eq": operator.eq,
    "neg": operator.neg,
    "abs": abs,
    "sign": lambda a: (a > 0) - (a < 0),
    "bitwise_not": operator.invert,
    "relu6": lambda a: min(max(a, 0), 6),
}
# Each width and sign of register for every op. The dtypes that only wrap differently take turns.
PAIRS = [
    (name, dtype)
    for index, name in enumerate(ORACLES)
    for dtype in ("int32", "int64", "uint64", [*DTYPES[:4], "uint32"][index % 5])
]


def edges(dtype):
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    small = [0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 63, 64, 100, -1, -2, -3, -7, -64]
    return [v for v in (*small, low, low + 1, high // 2 + 1, high - 1, high) if low <= v <= high]


def wrapped(value, dtype):
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return (value - low) % (high - low + 1) + low


def tensor(values, dtype, device="cpu"):
    return ad.from_numpy(np.array(values, dtype)).to(device)


def check(name, dtype, device):
    count = 2 if name in BINARY.split() or name.startswith("bitwise") else 1
    rows = list(itertools.product(edges(dtype), repeat=count - (name == "bitwise_not")))
    result = getattr(ad.ops, name)(*(tensor(c, dtype, device) for c in zip(*rows, strict=True)))
    assert result.dtype.name == ("bool" if name in ("lt", "eq") else dtype)
    assert result.tolist() == [wrapped(ORACLES[name](*row), dtype) for row in rows]


@pytest.mark.parametrize(("name", "dtype"), PAIRS)
def test_every_pair_of_edge_values(name, dtype):
    check(name, dtype, "cpu")


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *[(name, ["int32", "int64", "int8"][index % 3]) for index, name in enumerate(ORACLES)],
        *[(name, "uint64") for name in ("floor_divide", "pow", "bitwise_right_shift")],
    ],
)
def test_every_pair_of_edge_values_on_a_gpu(device, name, dtype):
    check(name, dtype, device)


def test_truncating_division(device):
    rows = list(itertools.product(edges("int32"), repeat=2))
    a, b = (tensor(column, "int32", device) for column in zip(*rows, strict=True))
    assert a.div(b, "trunc").tolist() == [wrapped(truncated(*row), "int32") for row in rows]


@pytest.mark.parametrize("count", [-1, 0, 3, 7, 8, 31, 32, 100])
def test_shifts_by_a_number_are_pytorchs(count):
    for x in (torch.tensor([-128, -1, 5], dtype=torch.int8), torch.tensor([1, 255]).byte()):
        assert_equal(put(x, "cpu") << count, x << count)
        assert_equal(put(x, "cpu") >> count, x >> count)


@pytest.mark.parametrize("name", ["lt", "ge", "eq"])
def test_comparisons_of_integers_are_exact(name):
    relation = getattr(operator, name)
    for first, second in [("uint64", "int64"), ("int8", "uint64"), ("uint32", "int32")]:
        column, row = tensor(edges(first), first)[:, None], tensor(edges(second), second)
        expected = [[relation(a, b) for b in edges(second)] for a in edges(first)]
        assert relation(column, row).tolist() == expected
    for dtype, number in itertools.product(["uint8", "uint64"], [-1, 256, 2**63 - 1, 99.5]):
        expected = [relation(a, number) for a in edges(dtype)]
        assert relation(tensor(edges(dtype), dtype), number).tolist() == expected
    assert relation(ad.tensor([2**24 + 1]), 2.0**24).item() == relation(1, 0)


def test_a_wider_0_d_operand_is_converted_first():
    x, wide = torch.tensor([100, -100, 20], dtype=torch.int8), torch.tensor(300)
    assert_equal(ad.ops.maximum(x, wide), torch.maximum(x, wide))
    assert_equal(ad.ops.floor_divide(x, wide), x // wide)
    assert ad.ops.logical_and(x, torch.tensor(2**40)).tolist() == [True] * 3


def test_a_wider_destination_gets_the_wrapped_result(device):
    x = torch.tensor([-128, 100], dtype=torch.int8)
    out = ad.zeros(2, device=device)
    assert_equal(ad.ops.square(put(x, device), out=out), x.square().float())


@pytest.mark.parametrize("name", ["bitwise_xor", "logical_or", "maximum", "gt", "bitwise_not"])
def test_bools_whose_bytes_are_not_one(name):
    raw = np.array([[0, 0, 2, 255], [0, 4, 0, 1]], np.uint8)
    count = 1 if name == "bitwise_not" else 2
    expected = getattr(torch, name)(*torch.from_numpy(raw != 0)[:count])
    assert_equal(getattr(ad.ops, name)(*raw.view(bool)[:count]), expected)


def test_integers_become_float32_where_they_must(device):
    x = torch.tensor([0, 1, 7, -3])
    ours = put(x, device)
    assert_close(ours / 2, x.double() / 2, torch.float32)
    assert_close(ours.sigmoid(), x.double().sigmoid(), torch.float32)
    assert_close(ours.softsign(), torch.nn.functional.softsign(x.double()), torch.float32)
    assert_close(ours // 0.75, x.double() // 0.75, torch.float32)


def test_ops_that_leave_integers_integers():
    x = torch.tensor([2**62 + 1, -5, 0, 3])
    ours = put(x, "cpu")
    for name in ("floor", "round", "nan_to_num", "isfinite", "isnan", "isinf", "relu"):
        assert_equal(getattr(ours, name)(), getattr(x, name)())
    assert_equal(ours.hardtanh(), x.clamp(-1, 1))
    assert_equal(ours.threshold(0, 9), torch.threshold(x, 0, 9))
    assert_equal(ours.clamp(-2, 2**62), x.clamp(-2, 2**62))
    assert_equal(ours.isclose(ours + 1), x.isclose(x + 1))


@pytest.mark.parametrize("name", f"{UNARY} {BINARY} sigmoid relu bitwise_or bitwise_not".split())
def test_result_dtypes_are_pytorchs_wherever_it_has_one(name):
    kinds = "bool uint8 int8 int64 float16 bfloat16 float32 float64 complex64 complex128"
    empty = [torch.ones(0, dtype=getattr(torch, kind)) for kind in kinds.split()]
    others = [*empty, *(x.new_ones(()) for x in empty), True, 2, 2.5, 1j]
    is_binary = name in BINARY.split() or name == "bitwise_or"
    for operands in itertools.product(empty, *[others] * is_binary):
        try:
            with warnings.catch_warnings(action="ignore"):
                expected = str(getattr(torch, name)(*operands).dtype)
        except (RuntimeError, TypeError):
            continue
        expected = expected.replace("bcomplex32", "complex64").replace("complex32", "complex64")
        assert f"torch.{getattr(ad.ops, name)(*operands).dtype}" == expected, operands
