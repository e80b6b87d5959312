"""cuTENSOR: its plans, and the lowerings of the primitives that it has a launch of its own for."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ...._core.blocks import BlockContract
from ...._core.terms import ConjugatedContract, Elementwise, ScaledReduce
from ...routing import Route, route
from .contraction import lower_conjugated
from .sparse import lower_block_contract
from .terms import lower_elementwise, lower_reduce

_REWRITE = Route("rewritten", "adapter", lambda work: work.lower_generically())


def _lower(by_library: Callable[[Any], None], work: Any) -> None:
    if work.out.program.preferences.library in (None, "cutensor"):
        route(work, [Route("cutensor", "cutensor", by_library), _REWRITE])
    else:
        work.lower_generically()


LOWERINGS: dict[type, Callable[[Any], None]] = {
    Elementwise: functools.partial(_lower, lower_elementwise),
    ScaledReduce: functools.partial(_lower, lower_reduce),
    ConjugatedContract: functools.partial(_lower, lower_conjugated),
    BlockContract: functools.partial(_lower, lower_block_contract),
}
