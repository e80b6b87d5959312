"""A damaged checkpoint is refused with its name and the cause."""

import json
import os
import random
import re
import tracemalloc

import pytest
import safetensors
import torch
from safetensors.torch import load_file, save_file

import adapter as ad
from adapter._checkpoint import documents, load, save
from tests.checkpoint.support import entry, facts, file_bytes, open_descriptors

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 269060552\n"
ENTRY = json.dumps(entry()).encode()


def one(data=b"1234", **fields):
    return file_bytes({"x": entry(**fields)}, data)


def described(key, value):
    return file_bytes({"__metadata__": {f"dlpack-adapter.{key}": value}, "x": entry()}, b"1234")


BAD_FILES = [
    (b"", "truncated: 0 bytes"),
    (b"1234567", "truncated: 7 bytes"),
    ((99).to_bytes(8, "little") + b"{}", "truncated: the header length is 99"),
    (b"\xff" * 16, "header length .* over the limit"),
    (LFS, "Git LFS pointer"),
    (b"GGUF\3\0\0\0", "GGUF"),
    (b"PK\3\4\0\0\x08\x08", "torch.save"),
    (file_bytes(b""), "not valid JSON"),
    (file_bytes(b'{"x":'), "not valid JSON"),
    (file_bytes(b'{"\xff":1}'), "not valid JSON.*utf-8"),
    (file_bytes(b'{"x":' + b"9" * 5000 + b"}"), "not valid JSON"),
    (file_bytes(b"[" * 200_000), "nested too deeply"),
    (file_bytes([]), "must be a JSON object"),
    (file_bytes(b'{"x":%s,"x":%s}' % (ENTRY, ENTRY), b"1234"), "duplicate name 'x'"),
    (file_bytes({"__metadata__": {"step": 7}}), "__metadata__ must map names to strings"),
    (file_bytes({"__metadata__": []}), "__metadata__ must map names to strings"),
    (file_bytes({"x": 1}), "'x' needs a dtype"),
    (file_bytes({"x" * 100_000: {"dtype": "U8"}}), "needs a dtype, a shape"),
    (one(dtype="F6_E2M3"), "'x' has the unknown dtype 'F6_E2M3'"),
    (one(dtype=["U8"]), "unknown dtype"),
    *[(one(shape=s), "bad shape") for s in (4, "4", [-4], [4.0], [True, 4], [[4]], [1 << 64])],
    (one(shape=[1 << 63] * 50_000), "bad shape.*50000 axes"),
    (one(b"", shape=[0, 1 << 40, 1 << 40], offsets=[0, 0]), "bad shape.*too large"),
    (one(dtype="F4", shape=[7]), "not whole bytes"),
    *[(one(offsets=o), "bad data_offsets") for o in (None, [4], [4, 0], [-4, 0], [0, 4.0])],
    (one(dtype="F32"), r"disagree with its shape: float32\[4\] takes 16 bytes"),
    (one(b"12345", offsets=[1, 5]), "hole of 1 bytes"),
    (file_bytes({"x": entry(), "y": entry(offsets=[3, 7])}, b"1234567"), "'y'.* overlap .* 'x'"),
    (file_bytes({"x": entry(), "y": entry()}, b"1234"), "overlap"),
    (one(b"123"), "truncated: the tensors take 4 bytes, and 3"),
    (one(b"123456"), "2 trailing bytes"),
    (one(b"\0\1\2\1", dtype="BOOL"), "'x' is bool, but"),
    (described("version", "4"), "format version is '4'.*upgrade"),
    (described("encoded", "{"), "encoded is not valid JSON"),
    (described("encoded", '{"y":{}}'), "'y' is described .* not in the file"),
    (described("encoded", '{"x":[]}'), "needs a dtype and a shape"),
    (described("encoded", '{"x":{"dtype":"int2","shape":[16]}}'), "unknown dtype 'int2'"),
    (described("encoded", '{"x":{"dtype":"int4","shape":[80]}}'), r"disagrees with int4\[80\]"),
]


@pytest.mark.parametrize(("data", "cause"), BAD_FILES, ids=[cause for _, cause in BAD_FILES])
def test_a_bad_file(tmp_path, data, cause):
    path = tmp_path / "bad.safetensors"
    path.write_bytes(data)
    before = open_descriptors()
    with pytest.raises(ValueError, match=f"^load: {re.escape(str(path))}: .*{cause}") as caught:
        load(path)
    assert len(str(caught.value)) < 1000 and open_descriptors() == before


def test_every_truncation_and_random_damage_is_judged_as_the_library_does(tmp_path):
    path = tmp_path / "x.safetensors"
    save_file({"a": torch.arange(6.0).view(2, 3), "b": torch.ones(0), "c": torch.arange(3)}, path)
    whole, rng = path.read_bytes(), random.Random(0)
    cases = [whole[:length] for length in range(len(whole))]
    for _ in range(600):
        at = rng.randrange(len(whole))
        cases.append(whole[:at] + bytes([rng.choice(b'0123468 ,[]{}"-.UIF\0')]) + whole[at + 1 :])
    accepted = 0
    for data in cases:
        path.unlink()
        path.write_bytes(data)
        try:
            expected = facts(load_file(path))
        except safetensors.SafetensorError:
            with pytest.raises(ValueError, match=r"x\.safetensors: "):
                load(path)
        else:
            assert facts(load(path)) == expected
            accepted += 1
    assert 50 < accepted < 400


def test_an_absurd_header_is_not_parsed(tmp_path):
    path = tmp_path / "x.safetensors"
    path.write_bytes(file_bytes(b'{"x":[' + b"[]," * 3_000_000 + b"[]]}"))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="more than 4,000,000 values"):
            load(path)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_what_is_not_a_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no \.safetensors file or index"):
        load(tmp_path)
    with pytest.raises(FileNotFoundError, match="absent"):
        load(tmp_path / "absent")
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="pipe: it is not a regular file"):
        load(tmp_path / "pipe")
    with pytest.raises(ValueError, match="pipe exists, and is not a regular file"):
        save({}, tmp_path / "pipe")
    with pytest.raises(ValueError, match="save: an index's path must end in"):
        save({}, tmp_path / "config.json")
    with pytest.raises(TypeError, match="load: path must be a str or a Path; got 3"):
        load(3)
    with pytest.raises(ValueError, match="load: device must be"):
        load(tmp_path, "tpu")


def write_shards(folder, shards, index=None):
    for shard, names in shards.items():
        save_file({name: torch.ones(1) for name in names}, folder / f"{shard}.safetensors")
    if index is not None:
        text = index if isinstance(index, bytes) else json.dumps(index).encode()
        (folder / "model.safetensors.index.json").write_bytes(text)


def listing(**shards):
    return {"weight_map": {name: f"{shard}.safetensors" for name, shard in shards.items()}}


@pytest.mark.parametrize(
    ("shards", "index", "cause"),
    [
        ({"a": "x"}, listing(x="a", y="b"), r"index\.json lists is missing.*b\.safetensors"),
        ({"a": "x"}, listing(x="a", y="a"), r"a\.safetensors lacks the tensor 'y'"),
        ({"a": "x", "b": "y"}, listing(x="b", y="a"), r"b\.safetensors lacks the tensor 'x'"),
        ({"a": "xy"}, listing(x="a"), r"a\.safetensors holds the tensor 'y', which .* not list"),
        ({"a": "x", "b": "xy"}, listing(x="a", y="b"), r"'x' is in two shards, .*/a\..*/b\."),
        ({"a": "x", "b": "x"}, None, "'x' is in two shards"),
        ({"m-00001-of-00002": "x"}, None, "shard is missing.*m-00002-of-00002"),
        ({"m-00002-of-999999999": "x"}, None, "shard is missing.*m-00001-of-999999999"),
        ({}, listing(x="../a"), r"index\.json: the shard .* is outside"),
        ({}, listing(x="b/../../a"), "is outside"),
        ({}, listing(x="/a"), "is outside"),
        ({}, listing(x="a\0"), "must be a file name"),
        ({}, {"weight_map": {"x": 1}}, "must be a file name"),
        ({}, {"metadata": {}}, "needs a weight_map"),
        ({}, b'{"weight_map": {"x": "a", "x": "b"}}', "duplicate name 'x'"),
        ({}, b'{"weight_map": {', r"index\.json: the index is not valid JSON"),
        ({}, LFS, r"index\.json: it is a Git LFS pointer"),
        ({}, {"metadata": {"dlpack-adapter.version": "4"}}, "format version is '4'"),
    ],
)
def test_bad_shards(tmp_path, shards, index, cause):
    write_shards(tmp_path, shards, index)
    kind = FileNotFoundError if "missing" in cause else ValueError
    with pytest.raises(kind, match=f"load: .*{cause}"):
        load(tmp_path)


def test_which_checkpoint_a_folder_means(tmp_path):
    write_shards(tmp_path, {"a": "x", "b": "y", "._a": "x"})
    assert list(load(tmp_path)) == ["x", "y"]
    (tmp_path / "one.safetensors.index.json").write_text(json.dumps(listing(x="./a")))
    assert list(load(tmp_path)) == ["x"]
    (tmp_path / "two.safetensors.index.json").write_text(json.dumps(listing(y="b")))
    with pytest.raises(ValueError, match=r"several indexes.*one.*two"):
        load(tmp_path)
    write_shards(tmp_path, {"model": "z"})
    assert list(load(tmp_path)) == ["z"]
    write_shards(tmp_path, {}, listing(z="model", y="b"))
    assert list(load(tmp_path)) == ["z", "y"]
    write_shards(tmp_path, {}, listing(y="b"))
    with pytest.warns(RuntimeWarning, match="not the other checkpoint"):
        assert list(load(tmp_path)) == ["z"]


X = torch.ones(1)


@pytest.mark.parametrize(
    ("tensors", "options", "kind", "message"),
    [
        ([X], {}, TypeError, "tensors must be a dict"),
        ({1: X}, {}, TypeError, "names in tensors must be strings; got 1"),
        ({"a": X, "b": [1]}, {}, TypeError, r"tensors\['b'\] must be a tensor"),
        ({"a": X.to_sparse()}, {}, BufferError, r"tensors\['a'\]"),
        ({"a": ad.Tensor.fake(ad.FakeTensor(1))}, {}, ValueError, r"tensors\['a'\] is fake"),
        ({"__metadata__": X}, {}, ValueError, "reserves the name"),
        ({"\ud800": X}, {}, ValueError, "UTF-8"),
        ({}, {"metadata": {"a": "\ud800"}}, ValueError, "UTF-8"),
        ({}, {"metadata": {"step": 7}}, TypeError, "only strings; got 'step': 7"),
        ({}, {"metadata": "a"}, TypeError, "metadata must be a dict"),
        ({}, {"metadata": {"a": "," * documents.MAX_VALUES}}, ValueError, "header would have"),
        *[({}, {"max_shard_size": s}, ValueError, "max_shard_size") for s in (0, -1, "5", "0GB")],
        *[({}, {"max_shard_size": s}, TypeError, "max_shard_size") for s in (1.5, True)],
    ],
)
def test_bad_arguments_write_nothing(tmp_path, tensors, options, kind, message):
    with pytest.raises(kind, match=f"^save: .*{message}"):
        save(tensors, f"{tmp_path}/new/", **options)
    assert os.listdir(tmp_path) == []
