"""Saving and loading agree with the safetensors library and with transformers."""

import json
import random
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
import torch
from safetensors.torch import load_file, save_file

import adapter as ad
from adapter._checkpoint import contents, load, save
from tests.checkpoint.support import (
    PACKED,
    PLAIN,
    entry,
    facts,
    file_bytes,
    pack,
    packed_bytes,
    packed_tensor,
    random_bits,
)
from tests.support import LAYOUTS, assert_close, get, put, randn

SAMPLES = Path(__file__).parent / "samples"
SHAPES = [(), (0,), (3, 0, 2), (1,), (7,), (3, 5), (2, 4, 8)]


def every_kind(dtypes=PLAIN):
    return {f"{dtype}{shape}": random_bits(shape, dtype) for shape in SHAPES for dtype in dtypes}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.safetensors"


def test_we_load_what_the_library_saves(path, device):
    tensors = every_kind()
    save_file(tensors, path, metadata={"format": "pt"})
    loaded = load(path, device)
    assert {x.device for x in loaded.values()} == {ad.Device(device)}
    assert facts(loaded) == facts(tensors)


def test_the_library_loads_what_we_save(path, device):
    tensors = every_kind() | {'größe "\n/\0': torch.ones(2), "": torch.ones(1)}
    save({name: put(x, device) for name, x in tensors.items()}, path, metadata={"é": "ü"})
    assert facts(load_file(path)) == facts(tensors)
    assert list(load(path)) == list(tensors)
    with safetensors.safe_open(path, "pt") as file:
        assert file.metadata() == {"format": "pt", "é": "ü", "dlpack-adapter.version": "1"}


def test_no_tensors(path, tmp_path):
    save({}, path)
    assert load(path) == load_file(path) == {}
    save({}, tmp_path / "none.safetensors.index.json")
    assert load(tmp_path / "none.safetensors.index.json") == {}


def test_tensors_are_aligned_to_what_divides_their_size(path):
    save(every_kind([*PLAIN, torch.complex128]), path)
    for x in load(path).values():
        assert x.data_ptr() % np.gcd(x.nbytes, 64) == 0 or not x.nbytes


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_are_saved_in_row_major_order(path, device, layout, monkeypatch):
    monkeypatch.setattr(contents, "PIECE_BYTES", 100)
    values = randn(3, 37)
    save({"x": put(values, device, layout)}, path)
    assert facts(load_file(path)) == facts({"x": values})


def test_random_views_are_cut_into_bounded_pieces(path, monkeypatch):
    rng = random.Random(0)
    for seed in range(60):
        monkeypatch.setattr(contents, "PIECE_BYTES", rng.choice([4, 24, 100, 1000]))
        shape = [rng.randint(1, 9) for _ in range(rng.randint(1, 3))]
        view = random_bits(shape, torch.int32, seed).numpy()
        view = view[tuple(slice(None, None, rng.choice([1, 1, 2, -1])) for _ in shape)]
        view = view.transpose(rng.sample(range(len(shape)), len(shape)))
        view = np.broadcast_to(view, (rng.choice([1, 1, 3]), *view.shape))
        pieces = [bytes(piece) for piece in contents.pieces(ad.from_numpy(view), "save")]
        assert b"".join(pieces) == view.tobytes()
        assert max(map(len, pieces)) <= contents.PIECE_BYTES


def test_other_frameworks_tensors(path):
    import jax.numpy as jnp

    values = torch.arange(6.0).reshape(2, 3)
    tensors = {
        "parameter": torch.nn.Parameter(values),
        "numpy": values.numpy(),
        "ml_dtypes": values.numpy().astype(ml_dtypes.bfloat16),
        "big-endian": values.numpy().astype(">f4"),
        "jax": jnp.asarray(values.numpy()),
        "odd bools": np.array([0, 1, 2, 255], np.uint8).view(bool),
    }
    save(tensors, path)
    expected = dict.fromkeys(tensors, values) | {"ml_dtypes": values.bfloat16()}
    expected["odd bools"] = torch.tensor([False, True, True, True])
    assert facts(load_file(path)) == facts(load(path)) == facts(expected)


def test_other_frameworks_4_bit_tensors(path):
    pairs = torch.tensor([[0x21], [0xF3]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    save({"torch": pairs, "numpy": np.array([1, -8, 7]).astype(ml_dtypes.int4)}, path)
    assert {name: x.tolist() for name, x in load(path).items()} == {
        "torch": [[0.5, 1], [1.5, -6]],
        "numpy": [1, -8, 7],
    }


def test_complex128_is_stored_as_pairs(path, device):
    tensors = every_kind([torch.complex128])
    save({name: put(x, device) for name, x in tensors.items()}, path)
    assert facts(load_file(path)) == facts({k: torch.view_as_real(x) for k, x in tensors.items()})
    assert facts(load(path, device)) == facts(tensors)


@pytest.mark.parametrize("dtype", PACKED, ids=str)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 0), (5,), (2, 3), (3, 7), (3, 8)], ids=str)
def test_packed_dtypes(path, device, dtype, shape, monkeypatch):
    monkeypatch.setattr(contents, "PIECE_BYTES", 4)
    codes = np.random.default_rng(0).integers(0, 16, shape)
    # A spare high half holds ones in memory, and must be zeros in the file.
    data = pack(np.append(codes, 15))
    save({"x": packed_tensor(data, shape, dtype, device)}, path)

    theirs = load_file(path)["x"]
    even_rows = bool(shape) and shape[-1] % 2 == 0
    native = even_rows and dtype is ad.float4_e2m1fn
    assert theirs.dtype == (torch.float4_e2m1fn_x2 if native else torch.uint8)
    assert theirs.shape == ((*shape[:-1], shape[-1] // 2) if even_rows else (len(pack(codes)),))
    assert bytes(dict(safetensors.deserialize(path.read_bytes()))["x"]["data"]) == pack(codes)
    ours = load(path, device)["x"]
    assert (ours.dtype, ours.shape, packed_bytes(ours)) == (dtype, shape, pack(codes))


def test_random_packed_views(monkeypatch):
    rng = random.Random(0)
    for seed in range(60):
        monkeypatch.setattr(contents, "PIECE_BYTES", rng.choice([1, 3, 10, 1000]))
        shape = tuple(rng.randint(1, 7) for _ in range(rng.randint(1, 3)))
        codes = np.random.default_rng(seed).integers(0, 16, shape)
        part = tuple(slice(0, rng.randint(1, size), rng.choice([1, 1, 2])) for size in shape)
        order = rng.sample(range(len(shape)), len(shape))
        view = packed_tensor(pack(codes), shape, ad.uint4)[part].permute(order)
        written = b"".join(bytes(piece) for piece in contents.pieces(view, "save"))
        assert written == pack(codes[part].transpose(order))


def test_the_librarys_float4(path):
    save_file(
        {"x": torch.tensor([[0x21], [0xF3]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)}, path
    )
    x = load(path)["x"]
    assert (x.dtype, x.shape, packed_bytes(x)) == (ad.float4_e2m1fn, (2, 2), b"\x21\xf3")


def test_metadata_copied_from_another_file_does_not_describe_this_one(path):
    save({"x": torch.ones(2, dtype=torch.complex128)}, path, metadata={"step": "7"})
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    save({"x": torch.ones(2, 2, dtype=torch.float64)}, path, metadata=metadata)
    assert load(path)["x"].tolist() == [[1, 1], [1, 1]]


@pytest.mark.parametrize("shift", [1, 2])
def test_misaligned_tensors(path, device, shift):
    values = randn(5, 32)
    text = json.dumps({"x": entry("F32", (5, 32), (0, 640))}).encode()
    text += b" " * ((shift - len(text)) % 8)
    path.write_bytes(file_bytes(text, values.numpy().tobytes()))
    assert load(path)["x"].data_ptr() % 4 == shift
    x = load(path, device)["x"]
    if device == "cpu":
        product = values.double() @ values.double().T
        assert_close(ad.ops.linear(x, x), product, torch.float32, noise=2e-5)
    assert torch.equal(get(x.add_(x)), values + values)


@pytest.mark.parametrize(("size", "count"), [(1, 5), (80, 3), ("0.1kB", 3), ("0.1171875KiB", 2)])
def test_shards(tmp_path, size, count):
    tensors = {name: random_bits((10,), torch.float32, ord(name)) for name in "edcba"}
    folder = tmp_path / "new" / "model"
    save(tensors, folder, max_shard_size=size)
    names = [f"model-{number + 1:05}-of-{count:05}.safetensors" for number in range(count)]
    index = folder / "model.safetensors.index.json"
    assert sorted(path.name for path in folder.iterdir()) == [*names, index.name]
    listed = json.loads(index.read_text())
    assert listed["metadata"]["total_size"] == 200
    theirs = {name: load_file(folder / shard)[name] for name, shard in listed["weight_map"].items()}
    assert facts(theirs) == facts(tensors)
    for place in (folder, str(folder) + "/", index, folder / "model.safetensors"):
        assert list(facts(load(place)).items()) == list(facts(tensors).items())
    index.unlink()
    assert facts(load(folder)) == facts(tensors)


@pytest.mark.parametrize(
    ("place", "size", "written"),
    [
        ("a", None, ["a"]),
        ("a/", None, ["a/model.safetensors"]),
        (".", None, ["model.safetensors"]),
        ("a", "1GB", ["a/model.safetensors"]),
        ("a.safetensors", "1GB", ["a.safetensors"]),
        (
            "a.safetensors.index.json",
            None,
            ["a-00001-of-00001.safetensors", "a.safetensors.index.json"],
        ),
        (
            "a.safetensors",
            4,
            [*(f"a-0000{n}-of-00002.safetensors" for n in "12"), "a.safetensors.index.json"],
        ),
    ],
)
def test_what_a_path_means(tmp_path, monkeypatch, place, size, written):
    monkeypatch.chdir(tmp_path)
    tensors = {"x": torch.ones(1), "y": torch.zeros(1)}
    save(tensors, place, max_shard_size=size)
    assert sorted(str(path) for path in Path().rglob("*") if path.is_file()) == written
    assert facts(load(place)) == facts(tensors)


def test_transformers_in_both_directions(tmp_path):
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=50,
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
    model = transformers.LlamaForCausalLM(config)
    model.save_pretrained(tmp_path, max_shard_size="4KB")
    assert facts(load(tmp_path)) == facts(model.state_dict())
    for step, size in enumerate(["4KB", "4KB", None, "2KB"]):
        weights = {name: x + step for name, x in model.state_dict().items()}
        save(weights, tmp_path, max_shard_size=size)
        again = transformers.LlamaForCausalLM.from_pretrained(tmp_path)
        assert facts(again.state_dict()) == facts(weights)


@pytest.mark.parametrize("name", ["version1.safetensors", "version1"])
def test_what_version_1_wrote_still_loads(name):
    """The samples are never written again: they stand for the files that users have."""
    loaded = load(SAMPLES / name)
    packed = {name: loaded.pop(name) for name in ("int4", "uint4", "float4", "odd float4")}
    assert {name: (x.dtype, x.shape, packed_bytes(x)) for name, x in packed.items()} == {
        "int4": (ad.int4, (2, 2), b"\x21\xf8"),
        "uint4": (ad.uint4, (3,), b"\x21\x0f"),
        "float4": (ad.float4_e2m1fn, (1, 4), b"\x21\xf7"),
        "odd float4": (ad.float4_e2m1fn, (2, 3), b"\x21\x43\x65"),
    }
    assert facts(loaded) == facts(
        {
            "weight": torch.tensor([[1.5, -2, 0], [3, 4, 256]], dtype=torch.bfloat16),
            "step": torch.tensor(7),
            "mask": torch.tensor([True, False, True]),
            "phase": torch.tensor([1 + 2j, 0.1 - 3j], dtype=torch.complex128),
            "empty": torch.empty(0, 2),
        }
    )
