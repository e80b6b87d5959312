"""A QTensor in safetensors: its parts are plain tensors, which the metadata ties together."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from .._core.qtensor import PART_NAMES, QTensor, make_qtensor, stored_format
from .._core.schemes import Format
from .._core.tensor import Tensor
from .documents import FLATTENED_VERSION, PLAIN_VERSION, QUANTIZED_VERSION, bad_tensor, brief

# JSON in a string: each QTensor's format, and the names of its parts.
KEY = "dlpack-adapter.quantized"


class Stored(NamedTuple):
    """The tensors that a file holds for one name, and their description if they are a QTensor."""

    parts: dict[str, Tensor]
    description: dict[str, object] | None = None
    version: int = PLAIN_VERSION

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.parts.values())


class Part(NamedTuple):
    """Stands for a part of a QTensor until the files have been checked against each other."""

    name: str
    whole: QTensor


def take_apart(tensors: Mapping[str, Tensor | QTensor]) -> dict[str, Stored]:
    """No part gets a QTensor's own name, under which another reader would take codes for values."""
    taken, stored = set(tensors), {}
    for name, tensor in tensors.items():
        if isinstance(tensor, Tensor):
            stored[name] = Stored({name: tensor})
            continue
        parts, description = {}, tensor._format._asdict()
        for role, part in zip(PART_NAMES, tensor._parts, strict=False):
            part_name = f"{name}.{role}"
            while part_name in taken:
                part_name += "_"
            taken.add(part_name)
            parts[part_name], description[role] = part, part_name
        version = FLATTENED_VERSION if tensor._format.is_flattened else QUANTIZED_VERSION
        stored[name] = Stored(parts, description, version)
    return stored


def with_parts_marked(
    tensors: Mapping[str, Tensor], descriptions: Mapping[str, Any]
) -> dict[str, Tensor | Part]:
    marked: dict[str, Tensor | Part] = dict(tensors)
    for name, description in descriptions.items():
        part_names = _part_names(name, description)
        for part_name in part_names:
            if not isinstance(marked.get(part_name), Tensor) or part_names.count(part_name) > 1:
                raise bad_tensor(
                    name, f"has the part {brief(part_name)}, which is missing or shared"
                )
        parts = [tensors[part_name] for part_name in part_names]
        try:
            format = stored_format([description[field] for field in Format._fields], parts)
        except ValueError as error:
            raise bad_tensor(name, f"is badly described in {KEY}: {error}") from None
        marked |= dict.fromkeys(part_names, Part(name, make_qtensor(format, parts)))
    return marked


def _part_names(name: str, description: Any) -> list[str]:
    """A field that is not known might change what the codes mean, so none is passed over."""
    if isinstance(description, dict):
        roles = PART_NAMES[: max(len(description) - len(Format._fields), 1)]
        if description.keys() == {*Format._fields, *roles}:
            names = [description[role] for role in roles]
            if all(isinstance(part_name, str) for part_name in names):
                return names
    raise bad_tensor(name, f"has a description in {KEY} with wrong fields: {brief(description)}")


def put_together(marked: Mapping[str, Tensor | QTensor | Part], path: str) -> dict[str, Any]:
    tensors: dict[str, Tensor | QTensor] = {}
    for stored_name, value in marked.items():
        name, whole = value if isinstance(value, Part) else (stored_name, value)
        if tensors.setdefault(name, whole) is not whole:
            raise ValueError(f"{path} has two tensors with the name {brief(name)}")
    return tensors
