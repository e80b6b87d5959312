"""Runs one fuzzed call between guards, and checks all that must hold whatever its arguments are."""

import contextlib
import random
from dataclasses import replace

import numpy as np

import adapter as ad
from adapter._backends import backend_for
from adapter._core import host_memory
from adapter.ops._dispatch import forget_plans
from tests import simulator
from tests.fuzz import mutations, operands, seeds
from tests.fuzz.guards import MAX_BYTES, Guards
from tests.fuzz.operands import VIEWS, Array, Built, found_in, mapped
from tests.fuzz.verdicts import Fault, judge_refusal, memory_cap

TENSORS = ad.Tensor | ad.QTensor
UNSET = {"empty", "empty_like"}
SPECTRA = {"ops.rfft", "ops.stft"}
TOLERANCES = {ad.bfloat16: 3e-2, ad.float16: 4e-3}
GUARDS = Guards()
NAMES = seeds.NAMES


def prepare(device):
    GUARDS.serve_the_library()
    host_memory.physical_bytes = lambda: 8 * MAX_BYTES
    if device != "cpu":
        backend_for(ad.Device(device)).memory.cache.limit = 0  # Reuse would hide an overrun.
        ad.zeros(1, device=device).synchronize()


def draw_case(name, number):
    draw = random.Random(f"{name} {number}")
    arguments = seeds.seed(name, draw)
    arguments = mutations.mutated(name, arguments, draw, mutations.GENTLE, draw.randint(0, 4))
    return mutations.mutated(name, arguments, draw, mutations.HARSH, draw.choice([0, 1, 1, 1, 2]))


def invoke(name, arguments):
    positional, named = [], {}
    for key, parameter in seeds.parameters_of(name).items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            positional += arguments.get(key, ())
        elif parameter.kind is parameter.VAR_KEYWORD:
            named |= arguments.get(key, {})
        elif parameter.kind is not parameter.KEYWORD_ONLY:
            positional.append(arguments.get(key, parameter.default))
        elif key in arguments:
            named[key] = arguments[key]
    return seeds.function_of(name)(*positional, **named)


def _written(name, given):
    keys = ["out", "state"]
    if name.endswith("_") or name == "setitem":
        keys.append(next(iter(seeds.parameters_of(name))))
    return found_in([given.get(key) for key in keys], ad.Tensor)


def _complain_of_the_simulator(device):
    if device != "cpu" and (fault := simulator.take_fault()):
        raise Fault("bad access", fault)


@contextlib.contextmanager
def _limited_memory(device):
    if device == "cpu":
        with memory_cap():
            yield
    else:  # The simulator's memory counts only while a kernel runs.
        with simulator.memory_limit(MAX_BYTES), memory_cap(2 * simulator.live_bytes()):
            yield


def _at_once(call):
    return call()


def _traced(call):
    with ad.tracing():
        results = call()
    ad.eval(*found_in(results, TENSORS))
    return results


def run(name, arguments, device, at_end, filler, how=_at_once):
    """Descriptions of the results with their values, or the error that refused the call."""
    GUARDS.at_end, GUARDS.filler, GUARDS.overrun = at_end, filler, False
    outcome = _run(name, arguments, device, how)
    if GUARDS.overrun:
        raise Fault("bad access", "a write beside a block")
    return outcome


def _run(name, arguments, device, how):
    built = Built(device, GUARDS)
    given = mapped(np.copy, mapped(built, arguments), np.ndarray)
    written = _written(name, given)
    ad.manual_seed(0)
    ad.synchronize()
    is_deferred = False
    try:
        with ad.placement(device), _limited_memory(device):
            results = found_in([how(lambda: invoke(name, given)), given.get("state")], TENSORS)
            is_deferred = True
            ad.synchronize()
    except Exception as error:
        _complain_of_the_simulator(device)
        if name == "Tensor.tolist" and isinstance(error, MemoryError):
            return "MemoryError"  # The lists are the result, and Python allocates them.
        judge_refusal(error, None if name in seeds.COMPOUND else [name.rpartition(".")[2]])
        # A GPU's result is of no use once an index has been bad.
        if list(built.strays(written if is_deferred else ())):
            raise Fault("refused, but wrote", error) from None
        return f"{type(error).__name__}: {error}"
    finally:
        _complain_of_the_simulator(device)
    if not all(x.is_quantized or operands.lies_in_its_storage(x) for x in results):
        raise Fault("bad access", "a result reaches outside its storage")
    if strays := list(built.strays(written)):
        raise Fault("stray write", [(x.dtype, x.shape) for x in strays])
    return [
        (Array(tuple(x.shape), x.codes.dtype if x.is_quantized else x.dtype), operands.values_of(x))
        for x in results
    ]


def _require_same(kind, first, second, arguments):
    if isinstance(second, str):
        if not second.startswith(("MemoryError", "RuntimeError")):
            raise Fault(kind, second)
        return
    if [x for x, _ in first] != [x for x, _ in second]:
        raise Fault(kind, f"{[x for x, _ in first]} became {[x for x, _ in second]}")
    dtypes = [x.dtype for x in found_in([arguments, [x for x, _ in first]], Array)]
    tolerance = max([TOLERANCES.get(dtype, 2e-4) for dtype in dtypes], default=0)
    for (_, expected), (_, actual) in zip(first, second, strict=True):
        if expected is None or actual is None or not expected.size:
            continue
        with np.errstate(all="ignore"):
            if expected.dtype.kind in "fc":
                scale = max(np.abs(expected[np.isfinite(expected)]).max(initial=0), 1e-2)
                same = np.isclose(actual, expected, 0, tolerance * scale, equal_nan=True)
            else:
                same = actual == expected
        if not same.all():
            raise Fault(kind, f"{expected[~same][:3]} became {actual[~same][:3]}")


def _spoilt_alike(outcome):
    """Which parts of a spectrum an infinity makes NaN is up to the algorithm; see the limits."""
    if isinstance(outcome, str):
        return outcome
    return [(x, z if z is None else np.where(np.isfinite(z), z, np.nan)) for x, z in outcome]


def _is_moderate(arguments):
    """With huge terms, the order of a sum decides between a number, infinity and NaN."""
    numbers = found_in(arguments, float | int)
    numbers += [
        n for x in found_in(arguments, Array) if x.dtype.is_floating_point for n in x.values
    ]
    return not any(1e4 < abs(n) < float("inf") for n in numbers)


def check(name, arguments, device, number):
    forget_plans()  # An option of 1.0 would find an earlier case's plan for 1.
    try:
        return "accepted" if _is_accepted(name, arguments, device, number) else "refused"
    except operands.Unbuildable:
        return "too large to build"


def _is_accepted(name, arguments, device, number):
    first = run(name, arguments, device, at_end=True, filler=0xFF)
    if isinstance(first, str):
        return False
    draw = random.Random(f"{number} {name}")

    def again(kind, name, arguments, device=device, how=_at_once):
        # Other fresh memory shows up a result that is not all written.
        second = run(name, arguments, device, at_end=False, filler=0x41, how=how)
        pair = first, second
        if name in SPECTRA and kind == "the CPU differs":
            pair = map(_spoilt_alike, pair)
        if name not in UNSET and (_is_moderate(arguments) or kind == "a repeat differs"):
            _require_same(kind, *pair, arguments)

    again("a repeat differs", name, arguments)
    tensors = found_in(arguments)
    if any(x.layout == "fake" for x in tensors) or found_in(arguments, np.ndarray):
        return True
    # A DeviceTensor takes the whole storage, which is smaller for the copy.
    if any(x.layout in VIEWS for x in tensors) and name != "DeviceTensor":
        again("a view differs from its copy", name, operands.dense(arguments))
    # That mode allows a device to round x, in its own way.
    if device != "cpu" and arguments.get("compute_mode") != "int8":
        again("the CPU differs", name, arguments, "cpu")
    if name.startswith("ops.") and draw.random() < 0.2:
        again("tracing differs", name, arguments, how=_traced)
    results = [x for x, _ in first]
    if "out" in seeds.parameters_of(name) and "out" not in arguments and draw.random() < 0.3:
        out = replace(results[0], layout=draw.choice(VIEWS))
        again("out= differs", name, arguments | {"out": out})
    plain = name.rstrip("_")
    if plain != name and plain in seeds.NAMES and not arguments.get("dtype"):
        second = run(plain, arguments, device, at_end=True, filler=0x41)
        # In place, the result is converted to x's dtype.
        if not isinstance(second, str) and [x for x, _ in second] == results:
            _require_same("in place differs", second, first, arguments)
    return True
