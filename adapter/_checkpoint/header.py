"""The safetensors header: 8 bytes of length, then JSON that says where each tensor's bytes lie.

What is written here must open in every later release. A change that an earlier release would
misread needs a new `documents.VERSION`.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any, BinaryIO, NamedTuple

from .._core import dtype as dtypes
from .._core.dtype import DType
from .._core.layout import Shape, alignment_of, byte_count, check_shape, round_up
from .._core.tensor import Tensor
from . import documents, qtensors
from .documents import Malformed, bad_tensor, brief

METADATA = "__metadata__"
# JSON in a string: the true dtype and shape of each tensor that safetensors cannot describe.
ENCODED_KEY = "dlpack-adapter.encoded"
_LENGTH_BYTES = 8
_ALIGNMENT = 64
_DTYPES = {
    "BOOL": dtypes.bool_,
    "I8": dtypes.int8,
    "I16": dtypes.int16,
    "I32": dtypes.int32,
    "I64": dtypes.int64,
    "U8": dtypes.uint8,
    "U16": dtypes.uint16,
    "U32": dtypes.uint32,
    "U64": dtypes.uint64,
    "F16": dtypes.float16,
    "BF16": dtypes.bfloat16,
    "F32": dtypes.float32,
    "F64": dtypes.float64,
    "C64": dtypes.complex64,
    "F8_E4M3": dtypes.float8_e4m3fn,
    "F8_E5M2": dtypes.float8_e5m2,
    "F8_E8M0": dtypes.float8_e8m0fnu,
    "F4": dtypes.float4_e2m1fn,
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


class Entry(NamedTuple):
    """A tensor in a file. `begin` and `end` count from the end of the header."""

    dtype: DType
    shape: Shape
    begin: int
    end: int


def _stored_as(dtype: DType, shape: Shape) -> tuple[DType, Shape]:
    """The same bytes under a dtype and shape that the safetensors library opens."""
    if dtype is dtypes.complex128:
        return dtypes.float64, (*shape, 2)
    if dtype not in dtypes.PACKED:
        return dtype, shape
    if not shape or shape[-1] % 2:
        return dtypes.uint8, (byte_count(math.prod(shape), dtype),)
    return (dtype, shape) if dtype in _CODES else (dtypes.uint8, (*shape[:-1], shape[-1] // 2))


def build(
    stored: Mapping[str, qtensors.Stored], metadata: Mapping[str, str]
) -> tuple[bytes, list[Tensor]]:
    """The header, and the tensors in the order in which their bytes must follow it."""
    tensors = {name: part for each in stored.values() for name, part in each.parts.items()}
    quantized = {name: each.description for name, each in stored.items() if each.description}
    # Gaps are not allowed, so tensors are aligned by their order: roundest sizes first.
    order = sorted(tensors, key=lambda name: -alignment_of(tensors[name].nbytes, _ALIGNMENT))
    entries: dict[str, object] = dict.fromkeys(tensors)
    encoded, begin = {}, 0
    for name in order:
        tensor = tensors[name]
        dtype, shape = _stored_as(tensor.dtype, tensor.shape)
        if dtype is not tensor.dtype:
            check_shape(shape, dtype)  # It may have gained an axis.
            encoded[name] = {"dtype": tensor.dtype.name, "shape": tensor.shape}
        end = begin + tensor.nbytes
        entries[name] = {"dtype": _CODES[dtype], "shape": shape, "data_offsets": (begin, end)}
        begin = end
    version = max((each.version for each in stored.values()), default=documents.PLAIN_VERSION)
    described = {"format": "pt", **metadata, documents.VERSION_KEY: str(version)}
    for key, table in ((ENCODED_KEY, encoded), (qtensors.KEY, quantized)):
        described.pop(key, None)  # Metadata taken from another file describes that one.
        if table:
            described[key] = _compact(table)
    text = _compact({METADATA: described, **entries}).encode()
    text += b" " * (-(_LENGTH_BYTES + len(text)) % _ALIGNMENT)
    if amount := documents.excess(text):
        raise ValueError(f"the header would have {amount}; use smaller shards or less metadata")
    return len(text).to_bytes(_LENGTH_BYTES, "little") + text, [tensors[name] for name in order]


def _compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def read(file: BinaryIO, size: int) -> tuple[int, dict[str, Entry], dict[str, Any]]:
    """Where the data starts, entries that cover it exactly, and the QTensors' descriptions."""
    length = _read_length(file, size)
    fields = documents.parse_object(file.read(length), "the header")
    metadata = fields.pop(METADATA, None)
    if metadata is None:
        metadata = {}
    if not isinstance(metadata, dict) or not all(type(text) is str for text in metadata.values()):
        raise Malformed(f"{METADATA} must map names to strings; got {brief(metadata)}")
    documents.check_version(metadata)
    entries = {name: _read_entry(name, entry) for name, entry in fields.items()}
    start = _LENGTH_BYTES + length
    check_coverage(entries, size - start)
    for name, truth in _read_table(metadata, ENCODED_KEY).items():
        entries[name] = _decode(name, entries.get(name), truth)
    return start, entries, _read_table(metadata, qtensors.KEY)


def _read_table(metadata: Mapping[str, str], key: str) -> dict[str, Any]:
    return documents.parse_object(metadata.get(key, "{}").encode(errors="surrogatepass"), key)


def _read_length(file: BinaryIO, size: int) -> int:
    if size < _LENGTH_BYTES:
        raise Malformed(f"it is truncated: {size} bytes cannot hold the header length")
    prefix = file.read(_LENGTH_BYTES)
    length = int.from_bytes(prefix, "little")
    if length > documents.MAX_BYTES:
        if prefix.startswith((b"PK\x03\x04", b"\x80\x02")):
            raise Malformed("it is a zip archive or a pickle, as from torch.save, not safetensors")
        raise Malformed(
            f"the header length {length:,} is over the limit of {documents.MAX_BYTES:,}: "
            "it is damaged, or not a safetensors file"
        )
    if length > size - _LENGTH_BYTES:
        raise Malformed(f"it is truncated: the header length is {length:,}, in {size:,} bytes")
    return length


def _read_entry(name: str, fields: Any) -> Entry:
    if not isinstance(fields, dict) or not fields.keys() >= {"dtype", "shape", "data_offsets"}:
        raise bad_tensor(name, f"needs a dtype, a shape and data_offsets; got {brief(fields)}")
    dtype, shape = _read_type(name, fields, _DTYPES)
    if dtype in dtypes.PACKED and math.prod(shape) % 2:
        raise bad_tensor(name, f"has the shape {list(shape)}, which is not whole bytes of F4")
    offsets = fields["data_offsets"]
    if not _are_counts(offsets) or len(offsets) != 2 or offsets[0] > offsets[1]:
        raise bad_tensor(name, f"has the bad data_offsets {brief(offsets)}")
    begin, end = offsets
    nbytes = byte_count(math.prod(shape), dtype)
    if end - begin != nbytes:
        raise bad_tensor(
            name,
            f"has data_offsets {offsets}, which disagree with its shape: "
            f"{dtype}{list(shape)} takes {nbytes:,} bytes",
        )
    return Entry(dtype, shape, begin, end)


def _read_type(
    name: str, fields: dict[str, Any], known: Mapping[str, DType]
) -> tuple[DType, Shape]:
    code, shape = fields["dtype"], fields["shape"]
    if not isinstance(code, str) or code not in known:
        raise bad_tensor(name, f"has the unknown dtype {brief(code)}; known are {', '.join(known)}")
    if not _are_counts(shape):
        raise bad_tensor(name, f"has the bad shape {brief(shape)}")
    try:
        check_shape(tuple(shape), known[code])
    except ValueError as error:
        raise bad_tensor(name, f"has a bad shape: {error}") from None
    return known[code], tuple(shape)


def _are_counts(values: object) -> bool:
    return isinstance(values, list) and all(type(n) is int and 0 <= n < 1 << 64 for n in values)


def check_coverage(entries: Mapping[str, Entry], available: int, alignment: int = 1) -> None:
    """Each tensor starts where the one before it ends, once that is padded to the alignment."""
    covered, previous = 0, ""
    for begin, end, name in sorted((e.begin, e.end, name) for name, e in entries.items()):
        if begin < round_up(covered, alignment):
            raise bad_tensor(name, f"has data_offsets that overlap those of {brief(previous)}")
        if begin > round_up(covered, alignment):
            hole = begin - covered
            raise bad_tensor(name, f"has data_offsets that leave a hole of {hole:,} bytes")
        covered, previous = end, name
    if covered > available:
        raise Malformed(
            f"it is truncated: the tensors take {covered:,} bytes, and {available:,} are there"
        )
    if round_up(covered, alignment) < available:
        raise Malformed(f"it has {available - covered:,} trailing bytes that belong to no tensor")


def _decode(name: str, stored: Entry | None, truth: Any) -> Entry:
    if stored is None:
        raise bad_tensor(name, f"is described in {ENCODED_KEY}, but is not in the file")
    if not isinstance(truth, dict) or not truth.keys() >= {"dtype", "shape"}:
        raise bad_tensor(name, f"needs a dtype and a shape in {ENCODED_KEY}; got {brief(truth)}")
    dtype, shape = _read_type(name, truth, dtypes.BY_NAME)
    if _stored_as(dtype, shape) != (stored.dtype, stored.shape):
        raise bad_tensor(
            name,
            f"is stored as {stored.dtype}{list(stored.shape)}, which disagrees with "
            f"{dtype}{list(shape)} in {ENCODED_KEY}",
        )
    return stored._replace(dtype=dtype, shape=shape)
