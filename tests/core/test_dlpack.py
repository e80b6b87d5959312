import copy
import ctypes
import gc
import pickle
import struct
import weakref

import ml_dtypes
import numpy as np
import pytest
import torch

import adapter as ad

DTYPES = [name for name in ad.__all__ if isinstance(getattr(ad, name), ad.DType)]
DTYPES = [dtype for dtype in DTYPES if not str(dtype).startswith(("float4", "int4", "uint4"))]
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Producer:
    """Any other library: it has only the protocol."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OldProducer(Producer):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__()


@pytest.mark.parametrize("name", DTYPES)
@pytest.mark.parametrize("wrap", [lambda x: x, Producer, OldProducer])
def test_a_round_trip_with_pytorch_keeps_address_layout_and_dtype(name, wrap):
    source = torch.empty(4, 6, dtype=getattr(torch, name))[1:, ::2].T
    ours = ad.from_dlpack(wrap(source))
    back = torch.from_dlpack(ours)
    assert ours.dtype is getattr(ad, name) and back.dtype == source.dtype
    for x in (ours, back):
        assert (x.data_ptr(), x.shape, x.stride()) == (source.data_ptr(), (3, 3), source.stride())


@pytest.mark.parametrize("wrap", [lambda x: x, Producer])
@pytest.mark.parametrize(
    "source",
    [
        np.arange(6.0).reshape(2, 3)[:, :2],
        np.arange(4.0)[::-1],
        np.broadcast_to(np.ones(1), (3,)),
        np.array(2.0),
        np.zeros((0, 3)),
    ],
)
def test_numpy_layouts(source, wrap):
    ours = ad.from_dlpack(wrap(source))
    assert (ours + 1).tolist() == (source + 1).tolist()
    exported = [np.from_dlpack(ours, copy=False)] if min(source.strides, default=0) >= 0 else []
    assert ours.numpy().flags.writeable == source.flags.writeable
    if np.from_dlpack(np.ones(1)).flags.writeable:  # Older NumPy imports nothing as writable.
        assert all(back.flags.writeable == source.flags.writeable for back in exported)
    for back in (ours.numpy(), *exported):
        assert back.tolist() == source.tolist()
        assert np.shares_memory(back, source) or source.size == 0


def test_ml_dtypes_arrays_are_shared():
    source = np.array([1.5, -2], ml_dtypes.bfloat16)
    ad.from_numpy(source).mul_(2)
    assert source.tolist() == [3, -4]


def test_an_unaligned_array():
    source = np.zeros(161, np.uint8)[1:].view(np.float32)
    source[:] = np.arange(40)
    assert ad.from_numpy(source).add_(1).tolist() == list(range(1, 41))


def test_negative_strides_reach_pytorch_as_a_copy():
    backwards = ad.arange(4)[::-1]
    assert torch.from_dlpack(backwards).tolist() == [3, 2, 1, 0]
    with pytest.raises(BufferError, match=r"copy=False.*strides \(-1,\) are negative"):
        backwards.__dlpack__(copy=False)


def test_the_old_protocol_gets_a_copy_of_read_only_data():
    source = np.broadcast_to(np.arange(3.0), (3,))
    torch.from_dlpack(ad.from_numpy(source).__dlpack__()).zero_()
    assert source.tolist() == [0, 1, 2]


def test_copy_true_copies_and_says_so():
    x = ad.ones(2)
    assert not np.shares_memory(np.from_dlpack(x, copy=True), x.numpy())
    capsule = x.__dlpack__(max_version=(1, 0), copy=True)
    assert (
        ctypes.c_uint64.from_address(capsule_pointer(capsule, b"dltensor_versioned") + 24).value
        == 2
    )


@pytest.mark.parametrize(
    "last_user",
    [
        lambda x: x[1:],
        lambda x: x.numpy(),
        lambda x: x.__dlpack__(),
        lambda x: x.__dlpack__(max_version=(1, 0)),
        np.from_dlpack,
        torch.from_dlpack,
    ],
)
@pytest.mark.parametrize("wrap", [lambda x: x, Producer])
def test_the_owner_dies_with_its_last_user(last_user, wrap):
    source = np.ones(4)
    alive, user = weakref.ref(source), last_user(ad.from_dlpack(wrap(source)))
    del source
    gc.collect()
    assert alive() is not None
    del user
    assert alive() is None


@pytest.mark.parametrize(
    ("offset", "value", "message"),
    [(52, 99, "dtype: code 99"), (0, 2, "major version 2"), (40, 10, "device type 10")],
)
def test_a_refused_capsule_is_still_released(offset, value, message):
    source = np.ones(4)
    alive, capsule = weakref.ref(source), source.__dlpack__(max_version=(1, 0))
    field = capsule_pointer(capsule, b"dltensor_versioned") + offset
    ctypes.c_uint8.from_address(field).value = value
    with pytest.raises(BufferError, match=f"from_dlpack: .*{message}"):
        ad.from_dlpack(capsule)
    del source
    gc.collect()
    assert alive() is None


def test_a_capsule_is_used_once():
    capsule = np.ones(1).__dlpack__()
    ad.from_dlpack(capsule)
    with pytest.raises(BufferError, match="unused"):
        ad.from_dlpack(capsule)


def test_pytorch_memory_survives_a_change_of_data():
    source = torch.ones(1 << 20)
    ours = ad.from_dlpack(source)
    source.data = torch.zeros(1)
    torch.zeros(1 << 20)
    assert ours.numpy().min() == 1


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (torch.ones(1, requires_grad=True), "detach"),
        (torch.tensor([1j]).conj(), "conjugated"),
        (torch.tensor([1j]).conj().imag, "negated"),
        (torch.ones(1).to_sparse(), "strided"),
        (torch.ones(1, device="meta"), "meta"),
        (np.ones(2, ">f4"), ">f4"),
        (np.ma.ones(2), "mask"),
        (np.zeros(2, "i1,f4")["f1"], "strides"),
    ],
)
def test_what_would_be_silently_wrong_is_refused(source, message):
    with pytest.raises(BufferError, match=f"add: cannot share the memory of other: .*{message}"):
        ad.ones(1).add(source)


@pytest.mark.parametrize("nbytes", [0, 4, 3996])
def test_a_view_of_a_released_or_shrunk_storage_is_refused(nbytes):
    view = torch.ones(1000)[10:]
    view.untyped_storage().resize_(nbytes)
    with pytest.raises(BufferError, match="needs 4000 bytes"):
        ad.from_dlpack(view)


@pytest.mark.parametrize("theirs", [torch.zeros(2), np.zeros(2, np.float32)])
def test_their_in_place_operator_does_not_quietly_write_nothing(theirs):
    with pytest.raises(TypeError):
        theirs += ad.ones(2)
    assert (np.ones(2) * ad.ones(2)).tolist() == [1, 1]


def test_copying_a_tensor_never_duplicates_its_storage():
    x = ad.ones(3)
    assert copy.copy(x).data_ptr() == x.data_ptr() != copy.deepcopy(x).data_ptr()
    with pytest.raises(TypeError, match="pickled"):
        pickle.dumps(x.storage())


# Offsets into a versioned capsule's structure, from dlpack.h.
FIELDS = {
    "major": (0, "I"), "minor": (4, "I"), "deleter": (16, "Q"), "flags": (24, "Q"),
    "data": (32, "Q"), "device": (40, "i"), "index": (44, "i"), "ndim": (48, "i"),
    "code": (52, "B"), "bits": (53, "B"), "lanes": (54, "H"),
    "shape": (56, "Q"), "strides": (64, "Q"), "byte_offset": (72, "Q"),
}  # fmt: skip
FORGED_AXES = []  # Capsules point into them.


def structure(capsule):
    return (ctypes.c_char * 80).from_address(capsule_pointer(capsule, b"dltensor_versioned"))


def fields(capsule):
    found = {k: struct.unpack_from(f, structure(capsule), at)[0] for k, (at, f) in FIELDS.items()}
    axes = ctypes.c_int64 * found["ndim"]
    given = [key for key in ("shape", "strides") if found[key]]
    return found | {key: tuple(axes.from_address(found[key])) for key in given}


def forged(source, **changes):
    """NumPy's capsule for `source`, with other contents. A tuple replaces shape or strides."""
    capsule = source.__dlpack__(max_version=(1, 0))
    for key, value in changes.items():
        at, form = FIELDS[key]
        if isinstance(value, tuple):
            # Older NumPy has no strides to overwrite if the array is row-major.
            FORGED_AXES.append((ctypes.c_int64 * len(value))(*value))
            value = ctypes.addressof(FORGED_AXES[-1])
        struct.pack_into(form, structure(capsule), at, value)
    return capsule


class Forger:
    def __init__(self, source, **changes):
        self.source, self.changes, self.requests = source, changes, []

    def __dlpack_device__(self):
        return self.changes.get("device", 1), 0

    def __dlpack__(self, **request):
        self.requests.append(request)
        return forged(self.source, **({} if "dl_device" in request else self.changes))


@pytest.mark.parametrize(
    ("name", "code", "bits"),
    [
        ("int8", 0, 8), ("uint64", 1, 64), ("float16", 2, 16), ("bfloat16", 4, 16),
        ("complex128", 5, 128), ("bool", 6, 8), ("float8_e4m3fn", 10, 8), ("float8_e5m2", 12, 8),
        ("float8_e8m0fnu", 14, 8), ("float4_e2m1fn", 17, 4), ("int4", 0, 4), ("uint4", 1, 4),
    ],
)  # fmt: skip
def test_what_a_capsule_says(name, code, bits):
    x = ad.empty(4, 6, dtype=getattr(ad, name))[1:].T
    capsule = x.__dlpack__(max_version=(2, 0))
    said = fields(capsule)
    assert said.pop("deleter") and said == {
        "major": 1, "minor": 1, "flags": 0, "data": x.data_ptr(), "device": 1, "index": 0,
        "ndim": 2, "code": code, "bits": bits, "lanes": 1,
        "shape": (6, 3), "strides": (1, 6), "byte_offset": 0,
    }  # fmt: skip
    back = ad.from_dlpack(capsule)
    assert (back.dtype, back.data_ptr(), back.stride()) == (x.dtype, x.data_ptr(), (1, 6))


def test_an_empty_tensor_has_a_null_pointer_and_a_read_only_one_the_flag():
    assert fields(ad.ones(3)[:0].__dlpack__(max_version=(1, 0)))["data"] == 0
    assert fields(ad.from_dlpack(b"x").__dlpack__(max_version=(1, 0)))["flags"] == 1


def test_a_capsule_keeps_its_axes_when_the_caches_have_moved_on():
    capsule, row = ad.ones(3, 5).__dlpack__(max_version=(1, 0)), np.ones(1100)
    for length in range(len(row)):
        ad.from_numpy(row[:length]).__dlpack__()
    assert (fields(capsule)["shape"], fields(capsule)["strides"]) == ((3, 5), (5, 1))


@pytest.mark.parametrize(
    ("version", "name"), [(None, "dltensor"), ((0, 8), "dltensor"), ((1, 0), "dltensor_versioned")]
)
def test_the_version_asked_for_picks_the_capsule_and_we_rename_it(version, name):
    capsule = ad.ones(1).__dlpack__(max_version=version)
    assert f'"{name}"' in repr(capsule)
    ad.from_dlpack(capsule)
    assert f'"used_{name}"' in repr(capsule)


def test_requests_that_cannot_be_met():
    x = ad.ones(1)
    with pytest.raises(BufferError, match=r"__dlpack__: cannot export .* to \(10, 0\)"):
        x.__dlpack__(dl_device=(10, 0))
    with pytest.raises(ValueError, match="__dlpack__: stream must be None"):
        x.__dlpack__(stream=1)
    assert np.from_dlpack(x, device="cpu", copy=False).ctypes.data == x.data_ptr()


@pytest.mark.parametrize("view", [np.s_[:1], np.s_[:, :0]])
def test_a_negative_stride_that_is_never_stepped_along_is_shared(view):
    source = np.arange(6.0).reshape(2, 3)[::-1][view]
    theirs = torch.from_dlpack(ad.from_numpy(source), copy=False)
    assert theirs.tolist() == source.tolist() and min(theirs.stride()) >= 0


def test_the_stride_of_an_axis_of_length_one_is_kept():
    source = torch.ones(77).as_strided((1, 77), (1, 1))
    ours = ad.from_dlpack(source)
    assert ours.is_contiguous() and torch.from_dlpack(ours).stride() == (1, 1)


def test_null_strides_a_byte_offset_a_newer_minor_and_unknown_flags():
    source = np.arange(8, dtype=np.int16)
    capsule = forged(source[:6].reshape(3, 2).T, strides=0, byte_offset=4, minor=9, flags=4 | 64)
    assert ad.from_dlpack(capsule).tolist() == [[2, 3, 4], [5, 6, 7]]


def test_a_null_deleter_is_not_called():
    source = np.ones(2)
    alive, capsule = weakref.ref(source), source.__dlpack__(max_version=(1, 0))
    deleter, managed = fields(capsule)["deleter"], structure(capsule)
    struct.pack_into("Q", managed, 16, 0)
    assert ad.from_dlpack(capsule).tolist() == [1, 1]
    del source
    assert alive() is not None
    ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(deleter)(ctypes.addressof(managed))
    assert alive() is None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ndim": 65}, "65 axes"),
        ({"ndim": -1}, "-1 axes"),
        ({"shape": 0}, "no shape"),
        ({"shape": (-2,)}, "negative size"),
        ({"shape": (1 << 62,)}, "too large"),
        ({"strides": (1 << 62,)}, "reach too far"),
        ({"data": 0}, "null data pointer"),
        ({"lanes": 4}, "4 lanes"),
        ({"code": 15, "bits": 6}, "code 15, 6 bits"),
        ({"device": 2, "index": -1}, "index -1"),
    ],
)
def test_a_malformed_capsule_is_refused_and_released(changes, message):
    source = np.ones(4)
    alive = weakref.ref(source)
    with pytest.raises(BufferError, match=f"from_dlpack: .*{message}"):
        ad.from_dlpack(forged(source, **changes))
    del source
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize(("name", "code"), [("float4_e2m1fn", 17), ("int4", 0), ("uint4", 1)])
def test_the_three_forms_of_4_bit_values(name, code):
    codes = np.arange(16, dtype=np.uint8).reshape(2, 8)
    expected = codes.view(getattr(ml_dtypes, name)).astype(np.float32).tolist()
    pairs = codes[:, ::2] | codes[:, 1::2] << 4
    for form in ({"lanes": 2}, {"lanes": 2, "flags": 4}, {"shape": (2, 8), "strides": (8, 1)}):
        ours = ad.from_dlpack(Forger(pairs, code=code, bits=4, **form))
        assert (ours.dtype.name, ours.data_ptr()) == (name, pairs.ctypes.data)
        assert ours.cast(ad.float32).tolist() == expected
    padded = Forger(codes, code=code, bits=4, flags=4)
    with pytest.raises(BufferError, match=f"a byte for each value, and {name} packs.*copy=None"):
        ad.from_dlpack(padded)
    ours = ad.from_dlpack(padded, copy=None)
    assert (ours.dtype.name, ours.cast(ad.float32).tolist()) == (name, expected)


def test_pinned_memory_is_the_cpus_and_gets_no_stream():
    pinned = Forger(np.ones(2), device=3)
    ours = ad.from_dlpack(pinned)
    assert pinned.requests == [{"max_version": (1, 1), "copy": False}]
    assert ours.__dlpack_device__() == (1, 0) and ours.storage()._kind.name == "PINNED"
    assert torch.from_dlpack(ours).data_ptr() == pinned.source.ctypes.data


def test_a_producers_own_copy_does_not_pass_for_sharing():
    for copying in (Forger(np.array([1, 0]), flags=2), Producer(ad.arange(2)[::-1])):
        with pytest.raises(BufferError, match=r"from_dlpack: cannot share.*cop"):
            ad.from_dlpack(copying)
        assert ad.from_dlpack(copying, copy=None).tolist() == [1, 0]
    assert ad.from_dlpack(ad.ones(1).__dlpack__(max_version=(1, 0), copy=True)).tolist() == [1]


def test_a_producer_that_knows_versions_but_not_copy_keeps_its_flag():
    source = np.broadcast_to(1.0, 2)
    producer = Producer(source)
    producer.__dlpack__ = lambda max_version=None: source.__dlpack__(max_version=max_version)
    assert not ad.from_dlpack(producer).numpy().flags.writeable


def test_memory_of_another_kind_of_device_comes_only_as_a_copy_that_was_asked_for():
    rocm = Forger(np.arange(2), device=10)
    for options in ({}, {"copy": None}, {"device": "cpu"}):
        with pytest.raises(BufferError, match="device type 10"):
            ad.from_dlpack(rocm, **options)
    assert ad.from_dlpack(rocm, device="cpu", copy=None).tolist() == [0, 1]
    assert rocm.requests == [{"max_version": (1, 1), "dl_device": (1, 0)}]


def test_a_producer_that_breaks_the_protocol():
    producer = Producer(np.ones(1))
    producer.__dlpack__ = lambda **request: 7
    with pytest.raises(BufferError, match="expected a DLPack capsule; got 7"):
        ad.from_dlpack(producer)


@pytest.mark.parametrize("wrap", [lambda x: x, Producer, ad.from_numpy])
def test_copy_and_device(wrap, device):
    source = np.broadcast_to(np.arange(3, dtype=np.float32), (2, 3))
    assert ad.from_dlpack(wrap(source), device="cpu", copy=None).data_ptr() == source.ctypes.data
    copied = ad.from_dlpack(wrap(source), device=device, copy=True)
    assert copied.device is ad.Device(device) and copied.zero_().is_contiguous()
    assert source.tolist() == [[0, 1, 2]] * 2
    assert ad.from_dlpack(wrap(source), device=device, copy=None).tolist() == source.tolist()
    with pytest.raises(TypeError, match=r"from_dlpack: copy must be .*got 0"):
        ad.from_dlpack(wrap(source), copy=0)


@pytest.mark.parametrize(
    "source",
    [
        np.arange(3, dtype=">f4"),
        np.array([(0, 1.5), (0, 2.5)], "i1,f4")["f1"],
        torch.tensor([1 + 2j]).conj(),
        torch.tensor([1 + 2j]).conj().imag,
    ],
)
def test_copy_none_converts_what_cannot_be_shared(source):
    assert ad.from_dlpack(source, copy=None).tolist() == source.tolist()


@pytest.mark.parametrize("dtype", [torch.int4, torch.uint4, torch.float8_e5m2fnuz])
def test_a_pytorch_dtype_that_is_not_ours(dtype):
    with pytest.raises(BufferError, match=f"unsupported dtype {dtype}"):
        ad.from_dlpack(torch.empty(2, dtype=dtype), copy=None)


@pytest.mark.filterwarnings("error")
def test_an_array_that_numpy_warns_against_writing_is_read_only():
    stretched, _ = np.broadcast_arrays(np.ones(1), np.ones(3))
    assert not ad.from_numpy(stretched).numpy().flags.writeable


def test_an_imports_storage_covers_its_whole_span():
    source = np.arange(10.0)
    storage = ad.from_numpy(source[8:1:-2]).storage()
    assert (storage.data_ptr(), storage.nbytes) == (source[2:].ctypes.data, 7 * 8)
