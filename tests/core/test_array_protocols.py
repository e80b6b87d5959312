"""NumPy's array protocols and the buffer protocol, as producer and consumer."""

import array
import ctypes
import gc
import sys
import weakref

import numpy as np
import pytest

import adapter as ad
from adapter.ops._sources import is_array

NUMPY_DTYPES = [
    name for name in ad.__all__ if isinstance(getattr(ad, name), ad.DType) and hasattr(np, name)
]
VIEWS = [lambda x: x, lambda x: x.T, lambda x: x[::-1, 1::2], lambda x: x[1, 1, ...]]


class Interface:
    def __init__(self, source, **changes):
        self.source = source
        self.__array_interface__ = source.__array_interface__ | changes


class ArrayMethod:
    def __init__(self, source):
        self.source = source

    def __array__(self, dtype=None, copy=None):
        return np.array(self.source, dtype, copy=copy)


def buffer_of(x):
    # Python calls the method by itself from 3.12.
    return memoryview(x) if sys.version_info >= (3, 12) else x.__buffer__(0x11C)


EXPORTS = {
    "asarray": np.asarray,
    "__array__": lambda x: x.__array__(copy=False),
    "__array_interface__": lambda x: np.asarray(Interface(x)),
    "buffer": lambda x: np.asarray(buffer_of(x)),
}
SOURCES = [Interface, ArrayMethod, memoryview]


def facts(x):
    return x.ctypes.data, x.dtype, x.shape, x.strides, x.flags.writeable, x.tolist()


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize("wrap", SOURCES)
@pytest.mark.parametrize("writable", [True, False])
def test_a_round_trip_keeps_everything(export, wrap, writable):
    for name in NUMPY_DTYPES:
        for view in VIEWS:
            source = view(np.arange(12).reshape(3, 4).astype(name))
            source.flags.writeable = writable
            ours = ad.from_dlpack(wrap(source))
            assert ours.dtype is getattr(ad, name)
            assert facts(EXPORTS[export](ours)) == facts(source)


@pytest.mark.parametrize("export", EXPORTS)
def test_an_empty_tensor(export):
    from_null = ad.from_dlpack(ad.zeros(0, 3).__dlpack__())
    assert EXPORTS[export](from_null).shape == (0, 3)


@pytest.mark.parametrize("wrap", SOURCES)
def test_ops_read_and_write_them(wrap):
    source, out = np.arange(3.0), np.zeros(3)
    ad.ops.add(wrap(source), 1, out=wrap(out))
    assert out.tolist() == [1, 2, 3]


def test_what_counts_as_an_array():
    assert all(is_array(wrap(np.ones(1))) for wrap in [*SOURCES, ad.from_numpy])
    assert not any(map(is_array, [1, [1], "1", None, np.float32(1), np.ndarray]))


def test_buffers_of_the_standard_library():
    numbers, raw = array.array("h", [1, -2]), bytearray(b"\1\2")
    assert ad.from_dlpack(numbers).mul_(2).dtype is ad.int16 and numbers.tolist() == [2, -4]
    assert ad.from_dlpack((ctypes.c_float * 2)(1, 2)).tolist() == [1, 2]
    with pytest.raises(ValueError, match="read-only"):
        ad.from_dlpack(b"\1\2").add_(1)
    ours = ad.from_dlpack(raw)
    with pytest.raises(BufferError):
        raw.clear()
    del ours
    raw.clear()


def test_an_interface_whose_data_is_a_buffer():
    raw = bytearray(range(8))
    ours = ad.from_dlpack(Interface(np.zeros(3, np.uint8), data=raw, offset=2))
    assert ours.tolist() == [2, 3, 4]
    with pytest.raises(BufferError):
        raw.clear()


def test_an_interface_that_makes_new_memory_for_each_reading():
    class Image:
        @property
        def __array_interface__(self):
            return {"version": 3, "shape": (1 << 20,), "typestr": "|u1", "data": b"\7" * size}

    size = 1 << 20
    ours = ad.from_dlpack(Image())
    bytearray(size)
    assert ours.numpy().min() == 7


def test_an_array_method_that_must_copy():
    class Old:
        def __array__(self):
            return np.array([1, 2])

    for source in (ArrayMethod([1, 2]), Old()):
        with pytest.raises(BufferError, match="__array__ does not grant copy=False"):
            ad.from_dlpack(source)
        assert ad.from_dlpack(source, copy=None).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        (Interface(np.ones(2), mask=np.ones(2, bool)), BufferError, "mask"),
        (Interface(np.ones(2), typestr="<M8[s]"), BufferError, "unsupported dtype datetime64"),
        (memoryview(np.zeros(2, "i1,f4")), BufferError, "unsupported dtype"),
        (memoryview(bytes(8)).cast("P"), BufferError, "unsupported buffer format 'P'"),
        (np.float32(1), TypeError, "must be a tensor"),
        (np.ndarray, TypeError, "must be a tensor"),
        ("text", TypeError, "must be a tensor"),
    ],
)
def test_refused_sources(source, error, message):
    with pytest.raises(error, match=f"from_dlpack: .*{message}"):
        ad.from_dlpack(source, copy=None)


@pytest.mark.parametrize("dtype", [ad.bfloat16, ad.float8_e5m2, ad.int4])
def test_a_dtype_that_numpy_lacks_is_not_passed_off_as_another(dtype):
    x = ad.empty(2, dtype=dtype)
    assert not hasattr(x, "__array_interface__")
    with pytest.raises(TypeError, match=f"NumPy has no {dtype}.*interop.to_numpy"):
        np.asarray(x)
    with pytest.raises(BufferError, match=f"NumPy has no {dtype}"):
        buffer_of(x)


def test_each_interface_exists_only_on_its_device(device):
    x = ad.empty(2, device=device)
    assert hasattr(x, "__array_interface__") == (device == "cpu")
    assert hasattr(x, "__cuda_array_interface__") == (device != "cpu")


def test_array_copies_and_converts_on_request():
    x = ad.arange(3)
    assert not np.shares_memory(x.__array__(copy=True), x.numpy())
    assert x.__array__(np.float32).dtype == np.float32
    with pytest.raises(ValueError, match="copy"):
        x.__array__(np.float32, copy=False)


def test_a_caller_cannot_spoil_the_interface_for_others():
    x = ad.ones(2)
    x.__array_interface__["shape"] = (100,)
    assert x.__array_interface__["shape"] == (2,)


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize("wrap", SOURCES)
def test_the_source_dies_with_its_last_user(export, wrap):
    source = np.ones(4)
    alive, user = weakref.ref(source), EXPORTS[export](ad.from_dlpack(wrap(source)))
    del source
    gc.collect()
    assert alive() is not None
    del user
    assert alive() is None
