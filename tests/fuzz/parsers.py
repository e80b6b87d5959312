"""Damaged input for each parser that we wrote. What is accepted must then be safe to use."""

import functools
import json
import math
import os
import random
import shutil
import struct
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
from gguf import GGMLQuantizationType, GGUFWriter

import adapter as ad
from adapter._backends.tuning.table import Table
from adapter._core.schemes import SCHEMES
from tests.fuzz import calls, operands
from tests.fuzz.mutations import INTS
from tests.fuzz.verdicts import DOCUMENTED, Fault, judge_refusal, memory_cap

TESTS = Path(__file__).parents[1]
CHECKPOINTS = TESTS / "checkpoint" / "samples"
JSON_VALUES = (*INTS, None, True, 1.0, math.nan, math.inf, "", "F32", "BOOL", "F4", "q4_k", "\0")
JSON_VALUES += ("\ud800", "x" * 5000, ".", "a/b", [], {}, [[]], [0, 0], [1] * 65, [2**31] * 3)
JSON_VALUES += ([0, 2**62], {"": {}}, "[]", "{}")
_PIECES = [*"abijk,,.->- _1\0\né字", "...", "->", "\ud800", "9" * 30]
prepare = calls.prepare


def damaged_text(text, draw):
    place = draw.randint(0, len(text))
    return text[:place] + draw.choice([*_PIECES, "", ""]) + text[place + draw.randrange(2) :]


def damaged_bytes(data, draw, within):
    data, place = bytearray(data), draw.randrange(within)
    if draw.random() < 0.1:
        return bytes(data[: draw.randrange(len(data))])
    width = draw.choice([1, 1, 4, 8])
    data[place : place + width] = (draw.choice(INTS) % 256**width).to_bytes(width, "little")
    return bytes(data)


def damaged_json(value, draw):
    """With one member changed, dropped or renamed, also within a string that itself holds JSON."""
    if isinstance(value, str) and value.startswith('{"'):
        return json.dumps(damaged_json(json.loads(value), draw))
    if isinstance(value, dict | list) and value and draw.random() < 0.93:
        value = value.copy()
        keys = list(value) if isinstance(value, dict) else list(range(len(value)))
        # A header's metadata holds more than any one of its tensors.
        key = draw.choice(keys + ["__metadata__"] * len(keys) * ("__metadata__" in keys))
        if draw.random() < 0.9:
            value[key] = damaged_json(value[key], draw)
        elif (member := value.pop(key)) and isinstance(value, dict) and draw.random() < 0.5:
            value[damaged_text(key, draw)] = member
        return value
    if type(value) is int and draw.random() < 0.5:
        return draw.choice([value + 1, value - 1, 2 * value, value // 2])
    if isinstance(value, str) and draw.random() < 0.4:
        return damaged_text(value, draw)
    return draw.choice(JSON_VALUES)


def damaged_document(text, draw):
    if draw.random() < 0.15:
        return damaged_bytes(text, draw, len(text))
    if draw.random() < 0.01:
        return draw.choice([b"[", b'{"a":', b"9"]) * 200_000
    return json.dumps(damaged_json(json.loads(text), draw)).encode()


def _use_checkpoint(path):
    for x in ad.load(path).values():
        parts = x._parts if x.is_quantized else [x]
        if not all(map(operands.lies_in_its_storage, parts)):
            raise Fault("bad access", "a tensor reaches outside its file")
        for part in parts:
            part.bytes()
        if x.is_quantized:
            x.dequantize()


def safetensors(draw, folder):
    data = (CHECKPOINTS / f"version{draw.randint(1, 3)}.safetensors").read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = damaged_document(data[8:end], draw)
    data = struct.pack("<Q", len(header)) + header + data[end:]
    path = folder / "x.safetensors"
    path.write_bytes(damaged_bytes(data, draw, 8) if draw.random() < 0.05 else data)
    _use_checkpoint(path)


def shard_index(draw, folder):
    shutil.copytree(CHECKPOINTS / "version1", folder, dirs_exist_ok=True)
    path = folder / "model.safetensors.index.json"
    path.write_bytes(damaged_document(path.read_bytes(), draw))
    try:
        _use_checkpoint(draw.choice([folder, path]))
    except OSError as error:
        raise _Missing from error


class _Missing(Exception):
    """The index names a shard that cannot be opened."""


@functools.cache
def _gguf_sample():
    with tempfile.TemporaryDirectory() as folder:
        writer = GGUFWriter(Path(folder, "x.gguf"), "llama")
        writer.add_token_list(["a", "é", ""])
        writer.add_array("nested", [[1, 2], [3]])
        writer.add_custom_alignment(8)
        writer.add_tensor("w", np.ones((2, 144), np.uint8), raw_dtype=GGMLQuantizationType.Q4_K)
        writer.add_tensor("v", np.ones((2, 1, 17), np.uint8), raw_dtype=GGMLQuantizationType.MXFP4)
        writer.add_tensor("last", np.ones(5, np.float32))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        data = Path(folder, "x.gguf").read_bytes()
    return data, data.index(b"last") + 32


def gguf(draw, folder):
    data, header_end = _gguf_sample()
    (folder / "x.gguf").write_bytes(damaged_bytes(data, draw, header_end))
    _use_checkpoint(folder / "x.gguf")


def tuning(draw, folder):
    """A bad file costs a warning and its choices, and never raises."""
    with mock.patch.dict(os.environ, ADAPTER_CACHE_DIR=str(folder)):
        writer = Table({"device": "any"})
        writer.put("first", "a")
        writer.path.write_bytes(damaged_document(writer.path.read_bytes(), draw))
        with warnings.catch_warnings(record=True) as heard:
            warnings.simplefilter("always")
            table = Table({"device": "any"})
            choice = table.get("first")
            table.put("second", "b")
    if not isinstance(choice, str | None) or table.get("second") != "b":
        raise Fault("wrong result", choice)
    return "refused" if heard else None


def cutensor_cache(draw, folder):
    cache = draw.choice(["plan", "kernel"])
    whole = (TESTS / "cutensor" / "samples" / f"{cache}-cache-1").read_bytes()
    data = damaged_bytes(whole, draw, len(whole))
    (folder / "x").write_bytes(data if data != whole else whole + b"\0")
    try:
        getattr(ad.cutensor, f"load_{cache}_cache")(folder / "x")
    except ad.VendorError as error:
        raise Fault("wrong result", "a damaged file went on to the library") from error
    raise Fault("wrong result", "a damaged file was accepted")


def scheme_name(draw, folder):
    name = damaged_text(draw.choice(list(SCHEMES)), draw)
    if draw.random() < 0.5:
        made = ad.QTensor(ad.zeros(0, 0, dtype=ad.uint8), name, (0, 0))
    else:
        made = ad.Tensor.fake(ad.FakeTensor((2, 256))).quantize_to_scheme(name)
    if made.scheme != name or name not in SCHEMES:
        raise Fault("wrong result", f"{name!r} became {made.scheme!r}")


def equation(draw, folder):
    """Whatever NumPy takes, we must take, and give its values."""
    sizes = {label: draw.choice([0, 1, 2, 2, 3, 3]) for label in "abijk."}
    terms = [draw.choices("abijk", k=draw.randint(0, 3)) for _ in range(draw.randint(1, 4))]
    for term in terms:
        if draw.random() < 0.2:
            term.insert(draw.randint(0, len(term)), "...")
    labels = sorted({label for term in terms for label in term})
    output = "".join(draw.sample(labels, draw.randint(0, len(labels))))
    text = ",".join(map("".join, terms)) + f"->{output}" * (draw.random() < 0.7)
    for _ in range(draw.choice([0, 1, 1, 2])):
        text = damaged_text(text, draw)
    arrays = [operands.Array(tuple(sizes[label[0]] for label in term)).numpy() for term in terms]
    try:
        expected = np.einsum(text, *arrays) if "\0" not in text else None  # NumPy stops at it.
    except ValueError:
        expected = None
    try:
        actual = ad.ops.einsum(text, *arrays).numpy()
    except ValueError as error:
        if expected is not None:
            raise Fault("wrong result", f"{text!r} is refused: {error}") from None
        raise
    if expected is not None and not np.array_equal(actual, expected):
        raise Fault("wrong result", f"{text!r} on {[x.shape for x in arrays]}")


PARSERS = (safetensors, shard_index, gguf, tuning, cutensor_cache, scheme_name, equation)
NAMES = [parser.__name__ for parser in PARSERS]


def draw_case(name, number):
    return f"{name} {number}"


def check(name, case, device, number):
    with tempfile.TemporaryDirectory() as folder, memory_cap():
        try:
            return PARSERS[NAMES.index(name)](random.Random(case), Path(folder)) or "accepted"
        except Fault:
            raise
        except _Missing:
            return "refused"
        except Exception as error:
            judge_refusal(error, kinds=ValueError if name != "scheme_name" else DOCUMENTED)
            return "refused"
