import copy
import ctypes
import gc
import pickle
import weakref

import ml_dtypes
import numpy as np
import pytest
import torch

import adapter as ad
from tests.support import run_python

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
    for back in (ours.numpy(), *exported):
        assert back.tolist() == source.tolist() and back.flags.writeable == source.flags.writeable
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
        pickle.dumps(x)


def test_exceptions_threads_and_exit():
    script = """
import threading, numpy as np, torch, adapter as ad
try:
    [np.from_dlpack(ad.ones(2)), ad.from_dlpack(np.ones(2).__dlpack__()), 1 / 0]
except ZeroDivisionError:
    print("kept")
try:
    np.from_dlpack(ad.ones(2, dtype=ad.bfloat16))
except (RuntimeError, BufferError):
    print("refused")
views = [torch.from_dlpack(ad.ones(2))]
threading.Thread(target=views.clear).start()
alive_at_exit = torch.from_dlpack(ad.ones(1 << 20)), ad.from_dlpack(torch.ones(2).__dlpack__())
"""
    done = run_python("-c", script)
    assert (done.stdout.split(), done.stderr) == (["kept", "refused"], "")
