"""A Tensor as a Python object: its sizes, bytes, text, copies and pickles."""

import array
import copy
import multiprocessing
import operator
import pickle
import pickletools

import ml_dtypes
import numpy as np
import pytest
import torch

import adapter as ad
from tests.support import assert_equal

DTYPES = [value for value in vars(ad).values() if isinstance(value, ad.DType)]
# Written by format version 1, with protocol 2. It must load for ever.
VERSION_1 = (
    b"\x80\x02cadapter\nTensor\nq\x00)\x81q\x01(K\x01X\x04\x00\x00\x00int4q\x02K\x01"
    b"K\x03\x86q\x03X\x03\x00\x00\x00cpuq\x04c_codecs\nencode\nq\x05X\x03\x00\x00\x00\xc3\xa1"
    b"\x03q\x06X\x06\x00\x00\x00latin1q\x07\x86q\x08Rq\ttq\nb."
)


def random_bytes(shape, dtype):
    count = ad.Tensor.fake(ad.FakeTensor(shape, dtype)).nbytes
    return np.random.default_rng(count).bytes(count)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_bytes_and_pickles_keep_every_bit(device, dtype):
    data = random_bytes((3, 4), dtype)
    x = ad.Tensor.from_bytes(data, (3, 4), dtype, device)
    assert x.bytes() == bytes(x) == data
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        back = pickle.loads(pickle.dumps(x, protocol))
        assert (back.shape, back.dtype, back.device) == ((3, 4), dtype, ad.Device(device))
        assert back.bytes() == data


@pytest.mark.parametrize("index", [np.s_[::-1, 1::2], np.s_[1, 2, ...], np.s_[:0]])
def test_bytes_and_pickles_of_views(device, index):
    values = np.arange(12, dtype=np.float32).reshape(3, 4)
    view = ad.tensor(values, device=device)[index]
    assert view.bytes() == values[index].tobytes()
    assert_equal(pickle.loads(pickle.dumps(view)), torch.tensor(values[index].copy()))


def test_from_bytes_copies_any_buffer():
    data = bytearray([1, 0, 2, 1])
    strided = memoryview(bytes([1, 9, 0, 9, 2, 9, 1, 9]))[::2]
    sources = [data, array.array("h", [1, 258]), strided, np.frombuffer(data, ml_dtypes.bfloat16)]
    made = [ad.Tensor.from_bytes(source, 2, ad.int16) for source in sources]
    data[0] = 7
    assert [x.add_(1).tolist() for x in made] == [[2, 259]] * 4
    with pytest.raises(ValueError, match=r"from_bytes: data has 4 bytes, but int4\[9\] takes 5"):
        ad.Tensor.from_bytes(data, [9], ad.int4)
    with pytest.raises(TypeError, match="from_bytes: data must be bytes"):
        ad.Tensor.from_bytes(4, [4], ad.uint8)


@pytest.mark.parametrize("dtype", ["f4", ">f4", ml_dtypes.bfloat16, ml_dtypes.int4])
def test_from_data_copies(device, dtype):
    source = np.arange(6).reshape(2, 3).astype(dtype)
    made = [ad.Tensor.from_data(part, device) for part in (source, source.T[::-1])]
    source[:] = 0
    assert [x.tolist() for x in made] == [[[0, 1, 2], [3, 4, 5]], [[2, 5], [1, 4], [0, 3]]]
    assert all(x.is_contiguous() and x.dtype.name == source.dtype.name for x in made)


def test_from_data_takes_fields_of_records_and_refuses_the_rest():
    records = np.array([(1, 2.5), (3, 4.5)], "i1,f4")
    assert ad.Tensor.from_data(records["f1"]).tolist() == [2.5, 4.5]
    for bad in ([1, 2], np.array(["a"])):
        with pytest.raises(TypeError, match="from_data: "):
            ad.Tensor.from_data(bad)
    with pytest.raises(BufferError, match="mask"):
        ad.Tensor.from_data(np.ma.array([1], mask=[True]))


def test_sizes_as_host_tensors():
    x = ad.Tensor.fake(ad.FakeTensor((2, 3, 2**40), ad.int8, "cuda:1"))
    for ours, expected in [
        (x.shape_host(), [2, 3, 2**40]),
        (x.shape_host(-1), 2**40),
        (x.shape_host(dim=0), 2),
        (x.shape_host(1, 99), [3, 2**40]),
        (x.shape_host(0, end=-1), [2, 3]),
        (x.shape_host(start=2, end=1), []),
        (x.ndim_host(), 3),
        (x.numel_host(), 6 * 2**40),
    ]:
        assert ours.device is ad.Device("cpu")
        assert_equal(ours, torch.tensor(expected, dtype=torch.int64))
    with pytest.raises(IndexError, match="shape_host: dim 3"):
        x.shape_host(3)
    for arguments, keywords in [((0, 1, 2), {}), ((0,), {"dim": 1}), ((0.5, 1), {})]:
        with pytest.raises(TypeError, match="shape_host: "):
            x.shape_host(*arguments, **keywords)


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: ad.tensor([1.0, 2.0]), "Tensor([1., 2.])"),
        (lambda: ad.tensor([[1, 20], [3, 4]]), "Tensor([[ 1, 20],\n        [ 3,  4]])"),
        (lambda: ad.tensor(1 / 3, ad.float64), "Tensor(0.3333, dtype=float64)"),
        (lambda: ad.tensor([0.1, 2], ad.bfloat16), "Tensor([0.1001, 2.0000], dtype=bfloat16)"),
        (lambda: ad.tensor([True, False]), "Tensor([ True, False])"),
        (lambda: ad.tensor([1 + 2j]), "Tensor([1.+2.j])"),
        (lambda: ad.tensor([-8, 7, 0], ad.int4), "Tensor([-8,  7,  0], dtype=int4)"),
        (lambda: ad.empty(0, 3, dtype=ad.int64), "Tensor([], shape=(0, 3), dtype=int64)"),
        (
            lambda: ad.Tensor.fake(ad.FakeTensor(2, ad.int8, "cuda:1")),
            "Tensor(shape=(2,), dtype=int8, device='cuda:1', fake=True)",
        ),
    ],
)
def test_repr(make, text):
    assert repr(make()) == str(make()) == text


@pytest.mark.parametrize("shape", [(1001,), (3, 1, 500), (7, 6, 30)])
def test_a_large_tensor_is_summarised_from_its_edges_alone(device, shape):
    values = np.arange(np.prod(shape)).reshape(shape)
    x = ad.tensor(values, device=device)[::-1]
    seen = ad.explain(repr, x)
    expected = np.array2string(values[::-1], 80, separator=", ", prefix="Tensor(", suffix=")")
    assert seen.result.startswith(f"Tensor({expected},")
    assert seen.result.endswith(f"shape={shape}{'' if device == 'cpu' else f', {device=}'})")
    assert not any(str(list(shape)) in step.copy for step in seen.copies)


def test_repr_is_quick_for_any_shape():
    assert repr(ad.ones(1, dtype=ad.uint4).expand(2**50)).startswith("Tensor([1, 1, 1, ..., 1,")
    assert repr(ad.ones(1).expand([2] * 40)).startswith("Tensor(shape=(2, 2,")


def test_one_element_acts_as_a_number(device):
    x = ad.tensor([2.5], device=device)
    assert f"{x:.2f} {x[0]} {x[0]:>5}" == "2.50 2.5   2.5"
    assert f"{x}" == repr(x)
    assert complex(x) == 2.5 and complex(ad.tensor(1j, device=device)) == 1j
    assert "abc"[ad.tensor(1, device=device)] == "b"
    with pytest.raises(TypeError, match="one integer"):
        operator.index(x)
    with pytest.raises(TypeError, match="one element"):
        format(x.expand(2), ".2f")


def test_in_looks_at_every_element(device):
    x = ad.tensor([[1.0, 2.0], [3.0, 4.0]], device=device)
    assert (3 in x, 5 in x, 0 in x[:0]) == (True, False, False)


def test_copy_shares_and_deepcopy_does_not(device):
    x = ad.zeros(2, device=device)
    shallow, (deep, again) = copy.copy(x), copy.deepcopy([x, x])
    x.fill_(1)
    assert shallow is not x and deep is again
    assert (shallow.tolist(), deep.tolist()) == ([1, 1], [0, 0])


def test_fake_tensors_stay_fake():
    x = ad.Tensor.fake(ad.FakeTensor((2**40, 3), ad.uint4, "cuda:9"))
    for twin in (copy.copy(x), copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert (twin.is_fake, twin.shape, twin.dtype) == (True, x.shape, x.dtype)
        assert twin.device is x.device
    with pytest.raises(RuntimeError, match="bytes: the tensor is fake"):
        x.bytes()


def test_protocol_5_hands_the_memory_over_out_of_band():
    x, buffers = ad.arange(1000), []
    pickled = pickle.dumps(x, 5, buffer_callback=buffers.append)
    assert len(pickled) < 200
    assert np.frombuffer(buffers[0], np.uint8).ctypes.data == x.data_ptr()
    assert pickle.loads(pickled, buffers=buffers).tolist() == list(range(1000))


def test_a_stored_pickle_loads_and_a_newer_one_is_refused():
    old = pickle.loads(VERSION_1)
    assert (old.dtype, old.tolist()) == (ad.int4, [[1, -2, 3]])
    with pytest.raises(ValueError, match="format version 2, but"):
        pickle.loads(VERSION_1.replace(b"(K\x01X", b"(K\x02X"))


def test_a_pickle_names_nothing_private():
    names = [
        name for op, name, _ in pickletools.genops(pickle.dumps(ad.ones(1), 3)) if op.code == "c"
    ]
    assert names == ["adapter Tensor"]


def test_tensors_pass_between_processes():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        result = pool.apply_async(operator.mul, (ad.arange(3), 2)).get(timeout=300)
    assert result.tolist() == [0, 2, 4]
