"""What `patch` did."""

from __future__ import annotations

import dataclasses
import re
from collections import Counter


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """Both map a module's name, as in `named_modules`, to words for people. `print` sums them up.

    Attributes:
        replaced: what the adapter now runs for the module, such as `"attention, rotary"`.
        left: why the module, or a part of its work, stays as it was.
    """

    replaced: dict[str, str]
    left: dict[str, str]

    def __repr__(self) -> str:
        return "\n".join([*_summary("replaced", self.replaced), *_summary("left", self.left)])


def _summary(title: str, entries: dict[str, str]) -> list[str]:
    groups = Counter((re.sub(r"\b\d+\b", "*", name), words) for name, words in entries.items())
    lines = [
        f"{count:5} {name or '(the model)'}: {words}" for (name, words), count in groups.items()
    ]
    return [f"{title}:", *lines] if lines else [f"{title}: nothing"]
