import math

import numpy as np
import pytest
import torch

import adapter as ad
from adapter._core.dtype import as_dtype, promote
from tests.support import FLOATS, LAYOUTS, assert_equal, get, put, randn

HALVES = [torch.float16, torch.bfloat16]


@pytest.mark.parametrize("dtype", HALVES)
def test_every_16_bit_value_widens_exactly(device, dtype):
    x = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    assert_equal(put(x, device).cast(ad.float32), x.float())


@pytest.mark.parametrize("dtype", HALVES)
def test_narrowing_rounds_ties_to_even(device, dtype):
    values = torch.arange(0, 2**15, 3, dtype=torch.int16)
    low, high = values.view(dtype).double(), (values + 1).view(dtype).double()
    ties = ((low + high) / 2).float()
    near = [ties.nextafter(torch.tensor(end)) for end in (0.0, math.inf)]
    extremes = torch.tensor([65519.9, 65520.0, 3.4e38, math.inf, 1e-45])
    nan_with_full_payload = torch.tensor([0x7FFFFFFF], dtype=torch.int32).view(torch.float32)
    x = torch.cat([ties, *near, extremes, nan_with_full_payload])
    x = torch.cat([x, -x])
    assert_equal(put(x, device).cast(dtype), x.to(dtype))


@pytest.mark.parametrize("name", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_float_to_integer_truncates_and_saturates(device, name):
    limits = np.iinfo(name)
    x = put(torch.tensor([2.9, -0.9, 1e30, -1e30, math.inf, math.nan]), device)
    assert x.cast(name).tolist() == [2, 0, limits.max, limits.min, limits.max, 0]


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("int64", "int8"),
        ("int16", "uint64"),
        ("uint32", "int64"),
        ("uint64", "float64"),
        ("int64", "float32"),
        ("uint16", "bool"),
        ("bool", "float32"),
    ],
)
def test_integer_conversions_are_numpys(device, source, target):
    x = np.array([0, 1, -1, 256, -129, 2**31, 2**53 + 1, -(2**63)] * 3).astype(source)
    assert ad.from_numpy(x).to(device).cast(target).tolist() == x.astype(target).tolist()


def test_cast_shares_memory_unless_forced(device):
    x = ad.ones(3, device=device)
    assert x.cast(ad.float32).data_ptr() == x.to(device, ad.float32).data_ptr() == x.data_ptr()
    assert x.cast(ad.float32, force_copy=True).data_ptr() != x.data_ptr()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_copy_converts_and_broadcasts_into_any_layout(device, dtype, layout):
    target, source = put(torch.zeros(4, 19, dtype=dtype), device, layout), randn(19)
    assert target.copy_(put(source, device)) is target
    assert_equal(target, source.to(dtype).expand(4, 19))


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128, torch.float8_e4m3fn, *HALVES])
def test_copies_keep_every_bit(device, dtype):
    bits = torch.randint(256, (6, 5 * dtype.itemsize), generator=torch.Generator().manual_seed(0))
    x = bits.to(torch.uint8).view(dtype)
    copied = get(put(x, device).T.contiguous())
    assert torch.equal(copied.view(torch.uint8), x.T.contiguous().view(torch.uint8))


def test_copy_brings_a_tensor_over_from_the_host(device):
    source = randn(5, 3).T
    target = ad.empty(3, 5, dtype=ad.float16, device=device).copy_(source)
    assert_equal(ad.empty(3, 5).copy_(target), source.half().float())


def test_fill_and_assignment(device):
    x = ad.zeros(3, 4, dtype=ad.int64, device=device)
    x[1] = 2**60 + 1
    x[:, ::3] = ad.tensor([7, 8], device=device)
    assert x.tolist() == [[7, 0, 0, 8], [7, 2**60 + 1, 2**60 + 1, 8], [7, 0, 0, 8]]


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("float32", "complex64"),
        ("int64", "complex128"),
        ("complex64", "complex128"),
        ("complex128", "complex64"),
        ("complex64", "bool"),
    ],
)
def test_complex_conversions_are_pytorchs(device, source, target):
    x = (
        torch.complex(randn(5, 7, dtype=torch.float64), randn(5, 7, dtype=torch.float64, seed=1))
        * 9
    )
    if target == "bool":
        x[0, :6] = torch.tensor([0, 1e-45j, 1 - 1j, -0.0, complex(0, math.nan), 3e38 + 3e38j])
    x = (x if "complex" in source else x.real).to(getattr(torch, source))
    assert_equal(put(x, device, "transposed").cast(target), x.to(getattr(torch, target)))


def test_complex_values_from_numbers_and_lookups(device):
    x = ad.full((2, 2), 1 - 2j, device=device)
    x[0, 1], x[1, 0] = 3, 0.5j
    assert_equal(x, torch.tensor([[1 - 2j, 3], [0.5j, 1 - 2j]]))
    found = ad.ops.embedding(ad.tensor([1], device=device), x, dtype=ad.complex128)
    assert_equal(found, torch.tensor([[0.5j, 1 - 2j]], dtype=torch.complex128))
    assert ad.ones(1, dtype=ad.complex64, device=device).item() == 1
    assert ad.arange(0.5, 2, dtype=ad.complex64).tolist() == [0.5, 1.5]
    assert ad.tensor([-3], ad.int4).cast(ad.complex64).tolist() == [-3]


def test_an_imaginary_part_is_never_dropped():
    x, z = ad.zeros(2), ad.tensor([1j, 2])
    for write in (lambda: x.copy_(z), lambda: x.fill_(1j), lambda: z.cast(ad.int4)):
        with pytest.raises(TypeError, match="complex"):
            write()
    assert x.tolist() == [0, 0]


def test_fill_and_cast_like_leave_x_alone(device):
    x = ad.zeros(2, dtype=ad.int64, device=device)
    assert_equal(x.fill(4, device=device), torch.full((2,), 4))
    assert x.tolist() == [0, 0]
    elsewhere = ad.Tensor.fake(ad.FakeTensor(9, ad.float16, "cuda:3"))
    for reference in (elsewhere, np.ones(1, np.float16), torch.ones(1).half().requires_grad_()):
        assert_equal(x.cast_like(reference), torch.zeros(2).half())
    with pytest.raises(TypeError, match="cast_like: reference must be"):
        x.cast_like(3)
    assert str(elsewhere.fill(1, device=device).device) == device


def test_complex_promotion_is_pytorchs_and_small_dtypes_have_none():
    for first in ("complex64", "complex128"):
        for second in ("int64", "float16", "float64", "complex128"):
            expected = torch.promote_types(getattr(torch, first), getattr(torch, second))
            assert promote(as_dtype(first), as_dtype(second)) is as_dtype(expected)
    for small in (ad.float8_e5m2, ad.int4):
        with pytest.raises(TypeError, match="not promoted"):
            promote(small, ad.float32)
