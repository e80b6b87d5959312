"""The adapter as a contender: as it chooses for itself, and on each route that it could take."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import adapter as ad
from adapter._backends.routing import Route
from adapter._core.cutensor_options import COMPUTE_TYPES
from adapter._core.preferences import LIBRARIES
from adapter._core.scopes import changed, current_preferences

from .case import Case
from .contender import Contender, Inapplicable

# The groups of contenders, with the library that each forces.
_FORCED = {"kernels": "adapter", "cublaslt": "cublaslt", "cutensor": "cutensor"}
# The other compute types make up a dtype's precision from several coarser products.
_COARSE = ("float16", "bfloat16", "tf32", "float32")


class _Steering:
    """Takes the route of a given name wherever it is offered, and notes which routes there are."""

    def __init__(self, library: str, wanted: str | None = None) -> None:
        self._library, self._wanted = library, wanted
        self.offered: dict[str, None] = {}
        self.taken: set[str] = set()

    def __call__(self, routes: Sequence[Route]) -> list[Route]:
        self.offered |= {route.name: None for route in routes if route.library == self._library}
        wanted = [route for route in routes if route.name == self._wanted]
        usual = [route for route in routes if not route.tuning_only]
        return [x._replace(lower=functools.partial(self._lower, x)) for x in wanted or usual]

    def _lower(self, route: Route, work: Any) -> None:
        route.lower(work)
        self.taken.add(route.name)

    def scope(self) -> contextlib.AbstractContextManager[None]:
        # Autotuning is what makes the backends list their libraries' further algorithms.
        steered = current_preferences()._replace(library=self._library, autotune=True, steer=self)
        return changed(preferences=steered)


def contenders(case: Case, operands: Sequence[ad.Tensor]) -> Iterator[Contender]:
    """Each must have been prepared before the next is asked for."""
    if case.operation.ours is None:
        return
    call = functools.partial(case.operation.ours, *operands)
    usual = Contender("adapter", "adapter", "adapter", lambda: call)
    if "adapter" in case.groups:
        yield usual
        if takes_tf32(case, operands[0].device):
            scope = functools.partial(ad.preferences, allow_tf32=True)
            yield usual._replace(name="adapter: tf32", scope=scope, reduced_precision="tf32")
    if "autotuned" in case.groups:
        scope = functools.partial(ad.preferences, autotune=True)
        yield usual._replace(name="adapter: autotuned", role="route", scope=scope)
    on_gpu = operands[0].device.type == "cuda"
    for group, library in _FORCED.items():
        if group in case.groups and (on_gpu or library == "adapter"):
            yield from _routes(library, case, call, on_gpu)


def takes_tf32(case: Case, device: ad.Device) -> bool:
    is_single = all(x.dtype in (ad.float32, ad.complex64) for x in case.operands)
    return device.type == "cuda" and is_single and case.operation.family == "product"


def _routes(library: str, case: Case, call: Callable[[], Any], on_gpu: bool) -> Iterator[Contender]:
    title, survey = (
        "own kernels" if library == "adapter" else LIBRARIES[library],
        _Steering(library),
    )

    def prepare_usual() -> Callable[[], Any]:
        call()
        # On the CPU, this would be the adapter's own choice over again.
        if not (survey.offered and on_gpu):
            raise Inapplicable
        return call

    def prepare_variant() -> Callable[[], Any]:
        try:
            call()
        except ValueError:  # The list is the same for all problems, so most of it is refused.
            raise Inapplicable from None
        return call

    yield Contender(title, title, "route", prepare_usual, survey.scope, refusals=(ValueError,))
    for name in [name for name in survey.offered if name not in survey.taken]:
        scope = _Steering(library, name).scope
        yield Contender(
            f"{title}: {_variant(library, name)}", title, "route", prepare_variant, scope
        )
    if library == "cutensor" and survey.taken and case.operation.family == "product":
        yield from _compute_types(call, case.operands[0].dtype)


def _variant(library: str, route: str) -> str:
    """cuTENSOR's routes are named for an algorithm and a kernel's rank."""
    variant = route.removeprefix(library).strip(", ")
    return variant.removesuffix(" 0").replace("default", "kernel rank") or "as it lies"


def _compute_types(call: Callable[[], Any], dtype: ad.DType) -> Iterator[Contender]:
    for name, (_, dtypes) in COMPUTE_TYPES.items():
        is_own = name == "float32" and dtype in (ad.float32, ad.complex64)
        if dtype in dtypes and not is_own:
            scope = functools.partial(_computing_in, name)
            coarse = name if name in _COARSE else ""
            title = f"cuTENSOR: {name}"
            yield Contender(title, "cuTENSOR", "route", lambda: call, scope, coarse, (ValueError,))


@contextlib.contextmanager
def _computing_in(compute: str) -> Iterator[None]:
    with ad.preferences(library="cutensor"), ad.cutensor.preferences(compute=compute):
        yield
