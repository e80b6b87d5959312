import copy
import gc
import pickle

import numpy as np
import pytest
import torch

import adapter as ad
from adapter import DeviceTensor, TensorSpec
from tests.support import assert_equal, put, randn

SPEC = TensorSpec((2, 3), ad.float32)
VALUES = randn(2, 3)


def filled(device, name=None):
    buffer = DeviceTensor(SPEC, device, name)
    buffer.to_tensor().copy_(VALUES)
    return buffer


def test_specs_are_values():
    assert (SPEC.shape, SPEC.dtype) == ((2, 3), ad.float32)
    alike = [TensorSpec([2, np.int64(3)], torch.float32), pickle.loads(pickle.dumps(SPEC))]
    assert {SPEC, *alike} == {SPEC}
    assert SPEC not in (TensorSpec((3, 2), ad.float32), TensorSpec((2, 3), ad.int32), None)
    with pytest.raises(AttributeError):
        SPEC.shape = (6,)


@pytest.mark.parametrize(
    ("shape", "dtype", "nbytes"),
    [((2, 3), ad.bfloat16, 12), ((), ad.int64, 8), ((0, 3), ad.int8, 0), (5, ad.int4, 3)],
)
def test_allocation(device, shape, dtype, nbytes):
    spec = TensorSpec(shape, dtype)
    buffer = DeviceTensor(spec=spec, device=device, name="cache")
    assert (buffer.spec, buffer.device(), buffer.name()) == (spec, ad.Device(device), "cache")
    tensor = buffer.to_tensor()
    assert (tensor.shape, tensor.dtype, tensor.is_contiguous()) == (spec.shape, dtype, True)
    assert (buffer.bytecount(), buffer.unsafe_ptr()) == (nbytes, tensor.data_ptr())
    assert all(str(part) in str(buffer) for part in (spec.shape, dtype, device, "cache"))


def test_a_storage_is_adopted_and_kept_alive(device):
    storage = ad.Storage(40, device)
    buffer = DeviceTensor(storage, SPEC)
    assert (buffer.unsafe_ptr(), buffer.bytecount(), buffer.name()) == (
        storage.data_ptr(),
        24,
        None,
    )
    DeviceTensor(spec=SPEC, storage=storage).to_tensor().copy_(VALUES)
    with pytest.raises(ValueError, match=r"DeviceTensor: storage has 40 bytes, .* takes 44"):
        DeviceTensor(storage, TensorSpec(11, ad.float32))
    del storage
    gc.collect()
    put(torch.zeros(10), device)
    assert_equal(buffer.to_tensor(), VALUES)


def test_read_only_memory_stays_so():
    source = ad.from_numpy(np.frombuffer(bytes(24), np.uint8))
    with pytest.raises(ValueError, match=r"copy_into: .*read-only"):
        filled("cpu").copy_into(DeviceTensor(source.storage(), SPEC))


def test_ops_and_frameworks_take_it(device):
    buffer, out = filled(device), DeviceTensor(SPEC, device)
    ad.ops.add(buffer, buffer, out=out)
    assert_equal(out.to_tensor(), VALUES + VALUES)
    assert ad.from_dlpack(buffer).data_ptr() == buffer.unsafe_ptr()
    assert np.from_dlpack(buffer, device="cpu").tolist() == VALUES.tolist()
    if device == "cpu":
        assert torch.from_dlpack(buffer).data_ptr() == buffer.unsafe_ptr()


def test_copy_shares_and_deepcopy_does_not(device):
    buffer = filled(device, "x")
    shallow, deep = copy.copy(buffer), copy.deepcopy(buffer)
    assert shallow.unsafe_ptr() == buffer.unsafe_ptr() != deep.unsafe_ptr()
    buffer.take()
    for each in (shallow, deep):
        assert_equal(each.to_tensor(), VALUES)
        assert each.name() == "x"


def test_copy_into(device):
    for source, target in [(device, device), ("cpu", device), (device, "cpu")]:
        other = DeviceTensor(SPEC, target)
        filled(source).copy_into(other)
        assert_equal(other.to_tensor(), VALUES)
    for spec in (TensorSpec((1, 2, 3), ad.float32), TensorSpec((2, 3), ad.float64)):
        with pytest.raises(ValueError, match=r"copy_into: other must have the spec .*\(2, 3\)"):
            other.copy_into(DeviceTensor(spec, device))


def test_it_is_not_copied_to_where_it_is(device):
    buffer = filled(device)
    assert buffer.move_to(device) is buffer
    with pytest.raises(ValueError, match=f"copy_to: it is on {device} already"):
        buffer.copy_to(device)


@pytest.mark.gpu
def test_copies_between_devices():
    host = filled("cpu", "x")
    moved = host.move_to("cuda")
    back, unnamed = moved.copy_to("cpu", "y"), moved.copy_to("cpu")
    assert [each.name() for each in (moved, back, unnamed)] == ["x", "y", None]
    assert (str(moved.device()), str(back.device())) == ("cuda:0", "cpu")
    assert back.unsafe_ptr() != host.unsafe_ptr()
    for each in (host, moved, back):
        assert_equal(each.to_tensor(), VALUES)


def test_take_leaves_it_empty_and_using_that_raises():
    buffer = filled("cpu", "x")
    address, taken = buffer.unsafe_ptr(), buffer.take()
    assert (taken.unsafe_ptr(), taken.name(), taken.spec) == (address, "x", SPEC)
    plain = ["device", "name", "bytecount", "unsafe_ptr", "to_tensor", "take", "__dlpack__"]
    uses = dict.fromkeys(plain, ()) | {"copy_to": ["cpu"], "move_to": ["cpu"], "copy_into": [taken]}
    for empty in (buffer, DeviceTensor(), copy.copy(buffer)):
        assert str(empty) == "DeviceTensor(empty)"
        for member, arguments in (uses | {"spec": ()}).items():
            with pytest.raises(ValueError, match=f"^{member}: the DeviceTensor is empty"):
                getattr(empty, member)(*arguments)
        with pytest.raises(ValueError, match="copy_into: other is empty"):
            taken.copy_into(empty)
        with pytest.raises(ValueError, match=r"add: .* is empty"):
            ad.ops.add(empty, 1)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: TensorSpec((2, -1), ad.int8), ValueError, "TensorSpec: .*negative"),
        (lambda: TensorSpec((2.0,), ad.int8), TypeError, "TensorSpec: shape must hold ints"),
        (lambda: TensorSpec((2,), "int3"), TypeError, "TensorSpec: dtype must be"),
        (lambda: DeviceTensor((2, 3), "cpu"), TypeError, "DeviceTensor: spec must be a TensorSpec"),
        (lambda: DeviceTensor(SPEC), TypeError, "DeviceTensor: .*'device'"),
        (lambda: DeviceTensor(SPEC, "tpu"), ValueError, "DeviceTensor: device must be"),
        (lambda: DeviceTensor(SPEC, "cpu", 3), TypeError, "DeviceTensor: name must be a str"),
        (lambda: DeviceTensor(storage=b"", spec=SPEC), TypeError, "storage must be a Storage"),
        (lambda: filled("cpu").copy_into(VALUES), TypeError, "other must be a DeviceTensor"),
    ],
)
def test_bad_arguments(call, kind, message):
    with pytest.raises(kind, match=message):
        call()
