"""QTensors in safetensors files, in slots and in pickles."""

import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

import adapter as ad
from adapter._core.schemes import NAMED_SCHEMES, named_format
from tests.checkpoint.support import entry, file_bytes

SAMPLES = Path(__file__).parent / "samples"
KEY = "dlpack-adapter.quantized"


def of_random_bytes(scheme, seed=0, shape=(3, 256)):
    format, rng = named_format(scheme, shape), np.random.default_rng(seed)
    codes = rng.integers(0, 256, format.codes_shape, np.uint8)
    scales = format.scales_shape and rng.random(format.scales_shape, np.float32)
    return ad.QTensor(codes, scheme, shape, scales)


def affine():
    codes = np.uint8([[0x21, 0x03], [0xF0, 0x07]])
    scales, zero_points = np.float32([[0.5, 2], [1, 4]]), np.uint8([[1, 0], [8, 8]])
    return ad.QTensor(codes, "affine_uint4", (2, 3), scales, zero_points, block_size=2)


def facts(tensors):
    def of(x):
        if not x.is_quantized:
            return x.dtype, x.shape, x.bytes()
        parts = [of(part) for part in (x.codes, x.scales, x.zero_points) if part is not None]
        return x.scheme, x.shape, x.axis, x.block_size, parts

    return [(name, of(x)) for name, x in tensors.items()]


def assortment():
    return {
        "norm": ad.ones(3),
        **{scheme: of_random_bytes(scheme) for scheme in NAMED_SCHEMES},
        "affine": affine(),
        "affine.scales": ad.ones(2),
        "scalar": ad.QTensor(np.array(3, np.int8), "affine_int8", (), np.array(2, np.float32)),
        "empty": ad.QTensor(),
    }


@pytest.mark.parametrize("limit", [None, 500])
def test_a_round_trip_keeps_every_scheme(tmp_path, device, limit):
    tensors = assortment()
    ad.save({name: x.to(device) for name, x in tensors.items()}, tmp_path, max_shard_size=limit)
    loaded = ad.load(tmp_path, device)
    assert facts(loaded) == facts(tensors)
    assert {x.device for x in loaded.values()} == {ad.Device(device)}
    assert (len(list(tmp_path.iterdir())) > 5) == bool(limit)


def test_other_readers_see_the_parts_and_the_loaded_ones_are_mapped(tmp_path):
    path = tmp_path / "x.safetensors"
    ad.save({"w": affine()}, path)
    with safe_open(path, "np") as file:
        assert file.keys() == ["w.codes", "w.scales", "w.zero_points"]
        assert file.get_tensor("w.zero_points").tolist() == [[1, 0], [8, 8]]
        metadata = file.metadata()
    assert metadata["dlpack-adapter.version"] == "2"
    loaded = ad.load(path)["w"]
    line = next(x for x in Path("/proc/self/maps").read_text().splitlines() if str(path) in x)
    low, end = (int(address, 16) for address in line.split()[0].split("-"))
    assert low < loaded.codes.data_ptr() < end and low < loaded.scales.data_ptr() < end

    ad.save({"w": ad.ones(1)}, path, metadata=metadata)
    with safe_open(path, "np") as file:
        assert file.metadata() == {"format": "pt", "dlpack-adapter.version": "1"}


def test_what_version_2_wrote_still_loads_and_means_the_same():
    """Beside each QTensor lie its values, as gguf or NumPy decoded them."""
    loaded = ad.load(SAMPLES / "version2.safetensors")
    quantized = {name: x for name, x in loaded.items() if x.is_quantized}
    assert len(quantized) == 20 and all(x.scheme == name for name, x in quantized.items())
    for name, x in quantized.items():
        np.testing.assert_array_equal(x.dequantize().numpy(), loaded[f"values of {name}"].numpy())


def test_a_stored_pickle_still_loads():
    restored = pickle.loads((SAMPLES / "qtensor1.pickle").read_bytes())
    assert restored.dequantize().tolist() == [[0, 0.5, 6], [-8, 7, -4]]


def test_flattened_rows_from_version_3_and_a_pickle_still_load():
    """Beside the QTensor lie its values, as gguf decoded them."""
    loaded = ad.load(SAMPLES / "version3.safetensors")
    for x in (loaded["w"], pickle.loads((SAMPLES / "qtensor2.pickle").read_bytes())):
        assert (x.scheme, x.shape, x.axis) == ("q4_0", (2, 32, 3), 1)
        np.testing.assert_array_equal(x.dequantize().numpy(), loaded["values of w"].numpy())


@pytest.mark.parametrize(("axis", "file", "pickled"), [(-1, "2", 1), (1, "3", 2)])
def test_only_flattened_rows_take_the_later_versions(tmp_path, axis, file, pickled):
    tensors = {"w": ad.arange(128.0).reshape(2, 2, 32).quantize_to_scheme("int4_g32", axis=axis)}
    ad.save(tensors, path := tmp_path / "w.safetensors")
    assert f'"dlpack-adapter.version":"{file}"'.encode() in path.read_bytes()
    assert tensors["w"].__getstate__()[0] == pickled
    assert facts(ad.load(path)) == facts(pickle.loads(pickle.dumps(tensors))) == facts(tensors)


GOOD = {"scheme": "int8", "shape": [1, 4], "axis": 1, "block_size": 4, "codes": "c", "scales": "s"}


@pytest.mark.parametrize(
    ("described", "cause"),
    [
        ({"w": []}, "wrong fields"),
        ({"w": GOOD | {"order": "columns"}}, "wrong fields"),
        ({"w": GOOD | {"scales": 3}}, "wrong fields"),
        ({"w": GOOD | {"scales": "t"}}, "the part 't', which is missing or shared"),
        ({"w": GOOD | {"zero_points": "s"}}, "the part 's', which is missing or shared"),
        ({"w": GOOD, "v": GOOD}, "the part 'c', which is missing or shared"),
        ({"w": GOOD | {"zero_points": "z"}}, "has the parts"),
        ({"w": GOOD | {"codes": "s", "scales": "c"}}, "has the parts"),
        ({"w": GOOD | {"scheme": "int3"}}, "the scheme 'int3' is unknown"),
        ({"w": GOOD | {"scheme": "q8_0"}}, "a multiple of 32"),
        ({"w": GOOD | {"shape": [1, -4]}}, "must be counts"),
        ({"w": GOOD | {"shape": 4}}, "must be counts"),
        ({"w": GOOD | {"shape": [1 << 40, 1 << 40]}}, "too large"),
        ({"w": GOOD | {"axis": 0}}, "cannot have axis 0"),
        ({"w": GOOD | {"scheme": "affine_int8", "axis": 2}}, "cannot have axis 2"),
        ({"z": GOOD}, "two tensors with the name 'z'"),
    ],
)
def test_a_bad_description(tmp_path, described, cause):
    def load(described):
        header = {
            "__metadata__": {"dlpack-adapter.version": "2", KEY: json.dumps(described)},
            "c": entry("I8", (1, 4), (0, 4)),
            "s": entry("F32", (1, 1), (4, 8)),
            "z": entry("F32", (1, 1), (8, 12)),
        }
        (tmp_path / "x").unlink(missing_ok=True)
        (tmp_path / "x").write_bytes(file_bytes(header, bytes(12)))
        return ad.load(tmp_path / "x")

    assert list(load({"w": GOOD})) == ["w", "z"]
    with pytest.raises(ValueError, match=f"^load: {tmp_path / 'x'}.*{cause}"):
        load(described)


def fake_slot(scheme, device):
    return ad.Tensor.fake(ad.FakeTensor((3, 256), device=device)).quantize_to_scheme(scheme)


def test_fake_slots_are_bound_and_real_ones_overwritten(device):
    tensors = {"fake": of_random_bytes("int8"), "real": of_random_bytes("nf4")}
    slots = {"fake": fake_slot("int8", device), "real": of_random_bytes("nf4", 1).to(device)}
    slots["tied"], codes = slots["fake"], slots["real"].codes
    assert slots["fake"].dequantize().is_fake
    assert ad.load_state_dict(slots, tensors) == ([], [])
    del slots["tied"]
    assert facts(slots) == facts(tensors) and codes.bytes() == tensors["real"].codes.bytes()
    expected = tensors["fake"].codes.numpy() * tensors["fake"].scales.numpy()
    assert slots["fake"].dequantize().tolist() == expected.tolist()
    assert (slots["fake"].codes.data_ptr() == tensors["fake"].codes.data_ptr()) == (device == "cpu")


def test_slots_of_another_scheme_are_refused():
    tied, real = fake_slot("q4_0", "cpu"), of_random_bytes("int4_g32")
    slots = {"a": real, "b": ad.zeros(3, 256), "c": tied, "d": tied}
    tensors = {name: of_random_bytes("q4_0", seed) for seed, name in enumerate(slots)}
    with pytest.raises(ValueError, match="no slot has changed") as caught:
        ad.load_state_dict(slots, tensors)
    quantized = "a QTensor of 'q4_0', shape=(3, 256)"
    assert str(caught.value).split("\n  mismatched ")[1:] == [
        f"'a': the slot is a QTensor of 'int4_g32', shape=(3, 256), but the tensor is {quantized}",
        f"'b': the slot is float32[3, 256], but the tensor is {quantized}",
        "'c', 'd': one slot, but different values",
    ]
    assert tied.is_fake and facts({0: real}) == facts({0: of_random_bytes("int4_g32")})


def test_a_fake_one_is_not_saved(tmp_path):
    with pytest.raises(ValueError, match=r"tensors\['w'\] is fake"):
        ad.save({"w": fake_slot("q8_0", "cpu")}, tmp_path)


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_pickles(protocol):
    tensors = assortment()
    assert facts(pickle.loads(pickle.dumps(tensors, protocol))) == facts(tensors)
    assert pickle.loads(pickle.dumps(fake_slot("nf4", "cuda:7"), protocol)).is_fake
    with pytest.raises(ValueError, match="unpickling a QTensor: the pickle has format version 3"):
        ad.QTensor().__setstate__((3,))


def test_a_copy_shares_memory_and_a_deep_copy_does_not():
    original = affine()
    shallow, deep = copy.copy(original), copy.deepcopy(original)
    original.codes.zero_(), original.scales.zero_()
    assert facts({0: shallow}) == facts({0: original}) != facts({0: deep}) == facts({0: affine()})
