"""The 4-bit dtypes, against ml_dtypes arrays that give each value a byte."""

import math
import random

import ml_dtypes
import numpy as np
import pytest

import adapter as ad

NAMES = ["int4", "uint4", "float4_e2m1fn"]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def packed_bytes(array):
    codes = [*(array.flatten().view(np.uint8) & 15), 0]
    return bytes(low | high << 4 for low, high in zip(codes[::2], codes[1::2], strict=False))


def random_array(shape, name, seed=0):
    codes = np.random.default_rng(seed).integers(16, size=shape, dtype=np.uint8)
    return codes.view(getattr(ml_dtypes, name))


def put(array, device):
    return ad.Tensor.from_bytes(packed_bytes(array), array.shape, array.dtype.name, device)


def random_index(rng, shape):
    def entry(size):
        start = rng.randrange(size)
        step = rng.choice([1, 1, 1, 2, 3, -1, -2])
        stop = rng.choice([None, None, rng.randrange(size + 1)])
        return start if rng.random() < 0.2 else slice(rng.choice([None, start]), stop, step)

    return (*map(entry, shape), ...)


def test_the_layout_in_memory(device):
    x = ad.tensor([[1, 2, 3], [4, 5, -1], [-8, 7, 6]], ad.int4, device)
    assert (x.shape, x.stride(), x.element_size(), x.nbytes) == ((3, 3), (3, 1), 1, 5)
    assert x.bytes() == bytes([0x21, 0x43, 0xF5, 0x78, 0x06])
    assert x[2].data_ptr() == x.data_ptr() + 3
    assert x[0].bytes() == bytes([0x21, 0x03])


@pytest.mark.parametrize("name", NAMES)
def test_every_byte_decodes(device, name):
    codes = np.array([[byte & 15, byte >> 4] for byte in range(256)], np.uint8)
    expected = codes.view(getattr(ml_dtypes, name)).astype(np.float32)
    x = ad.Tensor.from_bytes(bytes(range(256)), (256, 2), name, device)
    assert x.cast(ad.float32).bytes() == expected.tobytes()
    assert x.tolist() == expected.tolist()
    assert type(x[3, 1].item()) is (float if "float" in name else int)


@pytest.mark.parametrize("wide", [np.float32, np.float64])
def test_float4_rounds_ties_to_even_and_saturates(device, wide):
    points = np.array([*np.arange(0, 8, 0.25), 1e30, np.inf], wide)
    x = np.concatenate([points, np.nextafter(points, wide(0)), np.nextafter(points, wide(9))])
    x = np.concatenate([x, -x])
    ours = ad.tensor(np.append(x, wide("nan")), device=device).cast(ad.float4_e2m1fn)
    assert ours.bytes() == packed_bytes(np.append(x, wide(0)).astype(ml_dtypes.float4_e2m1fn))


@pytest.mark.parametrize(
    ("name", "expected"), [("int4", [2, -2, 0, 7, -8, 7, 0]), ("uint4", [2, 0, 0, 9, 0, 15, 0])]
)
def test_floats_truncate_and_saturate_and_integers_wrap(device, name, expected):
    floats = ad.tensor([2.9, -2.9, -0.5, 9, -1e9, math.inf, math.nan], device=device)
    assert floats.cast(name).tolist() == expected
    whole = np.arange(-300, 300, 7)
    wrapped = whole.astype(getattr(ml_dtypes, name))
    assert ad.tensor(whole, device=device).cast(name).bytes() == packed_bytes(wrapped)


@pytest.mark.parametrize("other", ["bool", "uint64", "bfloat16", "float8_e4m3fn", *NAMES])
@pytest.mark.parametrize("name", NAMES)
def test_casts_to_and_from_other_dtypes(name, other):
    values = np.array([0, 1, 1, 0, 1] if other == "bool" else [0, 1, 2, 6, 4])
    there = ad.tensor(values, name).cast(other)
    assert (there.dtype.name, there.tolist()) == (other, values.tolist())
    assert there.cast(name).bytes() == packed_bytes(values.astype(getattr(ml_dtypes, name)))


def test_any_view_reads_as_numpys(device):
    rng = random.Random(0)
    for seed in range(150 if device == "cpu" else 25):
        shape = [
            rng.choice([1, 2, 3, 5, 8, 37]) for _ in range(rng.randint(1, 2 + (device == "cpu")))
        ]
        array, order = random_array(shape, "uint4", seed), rng.sample(range(len(shape)), len(shape))
        index = random_index(rng, [shape[axis] for axis in order])
        ours, expected = put(array, device).permute(order)[index], array.transpose(order)[index]
        assert ours.tolist() == expected.astype(int).tolist(), (shape, order, index)
        assert ours.contiguous().bytes() == packed_bytes(expected), (shape, order, index)


def test_any_view_is_written_without_touching_its_neighbours(device):
    rng = random.Random(1)
    for seed in range(150 if device == "cpu" else 25):
        shape = [
            rng.choice([1, 2, 3, 5, 8, 37]) for _ in range(rng.randint(1, 2 + (device == "cpu")))
        ]
        array, index = random_array(shape, "int4", seed), random_index(rng, shape)
        ours, new = put(array, device), random_array(array[index].shape, "int4", seed + 1000)
        if seed % 3 == 0:
            ours[index] = array[index] = rng.randint(-8, 7)
        else:
            array[index] = new
            ours[index] = put(new, device) if seed % 3 == 1 else new.astype(np.int8)
        assert ours.bytes() == packed_bytes(array), (shape, index)


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (lambda x: x[:3].zero_(), [0, 0, 0, 4, 5, 6]),
        (lambda x: x[::2].fill_(7), [7, 2, 7, 4, 7, 6]),
        (lambda x: x[2:5].copy_(x[:3]), [1, 2, 1, 2, 3, 6]),
        (lambda x: x[:5].copy_(x[4::-1]), [5, 4, 3, 2, 1, 6]),
        (lambda x: x.__setitem__(slice(1, None), x[:5]), [1, 1, 2, 3, 4, 5]),
        (
            lambda x: ad.ops.cast(ad.ones(3, device=x.device), ad.int4, out=x[:3]),
            [1, 1, 1, 4, 5, 6],
        ),
    ],
)
def test_writes_through_views_and_overlapping_copies(device, write, expected):
    x = ad.tensor([1, 2, 3, 4, 5, 6], ad.int4, device)
    write(x)
    assert x.tolist() == expected


def test_a_view_from_the_middle_of_a_byte_cannot_be_written():
    x = ad.arange(6, dtype=ad.uint4)
    for odd in (x[1:], x.narrow(0, 1, 5), x.slice(0, 1), x.view(2, 3).select(0, 1)[::-1]):
        assert odd.tolist() in ([1, 2, 3, 4, 5], [5, 4, 3])
        with pytest.raises(ValueError, match="fill_: x is read-only"):
            odd.fill_(0)
    assert [value.item() for value in x] == [0, 1, 2, 3, 4, 5]


def test_broadcasting_and_large_tensors(device):
    row = random_array(20_001 if device == "cpu" else 601, "int4")
    wide = put(row, device).expand(5, -1).contiguous()
    assert wide.bytes() == packed_bytes(np.broadcast_to(row, (5, row.size)))


def test_factories_and_their_limits(device):
    assert ad.eye(3, dtype=ad.int4, device=device).tolist() == np.eye(3).tolist()
    assert ad.full(3, -1.5, dtype=ad.float4_e2m1fn, device=device).tolist() == [-1.5] * 3
    for make in (
        lambda: ad.full(2, 8, dtype=ad.int4, device=device),
        lambda: ad.tensor([-1], ad.uint4, device),
        lambda: ad.arange(17, dtype=ad.uint4, device=device),
        lambda: ad.full(2, math.nan, dtype=ad.float4_e2m1fn, device=device),
        lambda: ad.tensor([math.nan], ad.float4_e2m1fn, device),
    ):
        with pytest.raises(ValueError, match="does not fit"):
            make()


def test_rows_of_whole_bytes_can_be_looked_up_and_scattered(device):
    table, ids = random_array((5, 6), "int4"), ad.tensor([4, 0, 3], device=device)
    ours, rows = put(table, device), table[[4, 0, 3]]
    assert ad.ops.embedding(ids, ours).bytes() == packed_bytes(rows)
    assert ad.ops.embedding(ids, ours, dtype=ad.float32).tolist() == rows.astype(int).tolist()
    table[[4, 0, 3]] = new = random_array((3, 6), "int4", seed=1)
    assert ours.index_copy_(0, ids, put(new, device)).bytes() == packed_bytes(table)
    with pytest.raises(TypeError, match="embedding: weight is int4, so each row must be"):
        ad.ops.embedding(ids, ours.view(6, 5))
    with pytest.raises(TypeError, match="index_copy_: x is int4, which is packed along"):
        ours.index_copy_(1, ids[:2], ours[:, :2].contiguous())


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "call",
    [
        lambda x, y: x + x,
        lambda x, y: y * x,
        lambda x, y: ad.ops.add(y, y, out=x),
        lambda x, y: x @ x,
        lambda x, y: y.linear(x),
        lambda x, y: x.argmax(),
        lambda x, y: x.softmax(),
        lambda x, y: y.rms_norm([4], x[0]),
        lambda x, y: x.swiglu(),
        lambda x, y: x.rotary_embedding(),
        lambda x, y: ad.ops.attention(*[x[None, None]] * 3),
        lambda x, y: ad.ops.embedding(x, y),
        lambda x, y: x.numpy(),
    ],
)
def test_ops_that_compute_refuse_packed_values(name, call):
    with pytest.raises(TypeError, match=name):
        call(ad.ones(4, 4, dtype=name), ad.ones(4, 4))
