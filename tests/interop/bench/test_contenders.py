"""Who enters a case, and who is let through to the timing."""

import sys

import numpy as np
import pytest
import torch

import adapter as ad
import interop
from interop import bench
from interop._bench import limits, machine
from interop._bench.cases import catalog, operands, peers
from interop._bench.cases.case import expand
from interop._bench.cases.running import Functions, Method, run_case
from interop._bench.timing import timer_for


def rows_of(op, functions=None, tensors="numpy", device="cpu", **entry):
    [case], place = expand({"op": op, "skip": "compile", **entry}), ad.Device(device)
    method = Method(place, timer_for(place, quick=True), "warm", rounds=1, calls=1)
    rows = run_case("test", case, Functions(functions or {}, tensors), method, lambda *_: None)
    return {row.contender: row for row in rows}


def statuses(rows):
    return {name: row.status for name, row in rows.items()}


def square(op, functions, **entry):
    return rows_of(op, functions, shapes=["6x6", "6x6"], only=[], **entry)


SIZES = {"b": 2, "c": 3, "d": 8, "h": 4, "k": 6, "m": 5, "n": 7, "q": 3, "r": 2, "w": 5}


@pytest.mark.parametrize(
    "op",
    [
        pytest.param(op, marks=[pytest.mark.full] * (op in ("mm", "bmm", "conv1d", "conv3d")))
        for op in catalog.CATALOG
    ],
)
def test_all_libraries_compute_the_same_op(op):
    names = ",".join(catalog.CATALOG[op][1]).split(",")
    rows = rows_of(op, sizes={name: SIZES[name] for name in names}, skip="compile,kernels")
    assert set(statuses(rows).values()) == {"ok"} and len(rows) >= 3
    assert max(row.error for row in rows.values()) < 2e-6


@pytest.mark.parametrize(
    ("op", "entry", "flops", "nbytes"),
    [
        ("linear", {"shapes": ["5x6", "7x6", "7"]}, 2 * 5 * 6 * 7, 4 * (30 + 42 + 7 + 35)),
        ("ij,jk", {"sizes": {"ijk": 4}, "dtype": "c64"}, 8 * 4**3, 8 * 3 * 16),
        ("sum", {"shapes": "5x7", "options": {"dim": 0}}, 35, 4 * (35 + 7)),
        ("add", {"shapes": ["5x7", "7:bf16"]}, 35, 4 * 70 + 14),
        # Three queries see 4, 5 and 6 keys, and each pair costs two products of 8.
        (
            "attention",
            {"shapes": ["1x4x3x8", "1x2x6x8", "1x2x6x8"], "options": {"causal": True}},
            4 * 15 * 4 * 8,
            4 * 4 * 96,
        ),
    ],
)
def test_options_reach_every_library_and_the_work_is_counted(op, entry, flops, nbytes):
    rows = rows_of(op, **entry, skip="compile,kernels,onnxruntime")
    assert rows["adapter"].status == rows["PyTorch"].status == "ok"
    assert {(row.flops, row.bytes) for row in rows.values()} == {(flops, nbytes)}


@pytest.mark.parametrize("is_allowed", [False, True])
def test_pytorchs_tf32_flags_agree_and_are_put_back(is_allowed):
    def flags():
        matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
        return matmul.allow_tf32, cudnn.allow_tf32, matmul.fp32_precision, cudnn.conv.fp32_precision

    before = flags()
    with peers.torch_tf32(is_allowed):
        assert [flag in (True, "tf32") for flag in flags()] == [is_allowed] * 4
    assert flags() == before


@pytest.mark.full
def test_torch_compile_is_a_contender():
    rows = rows_of("swiglu", sizes={"mn": 8}, only="compile", skip=[])
    assert statuses(rows) == {"torch.compile": "ok"}


@pytest.mark.parametrize(
    ("layout", "strides"),
    [
        ("row", (60, 20, 5, 1)),
        ("column", (1, 2, 6, 24)),
        ("transposed", (60, 20, 1, 4)),
        ("channels_last", (60, 1, 15, 3)),
        ("strided", (120, 40, 10, 2)),
        ("unaligned", (60, 20, 5, 1)),
    ],
)
def test_layouts(layout, strides):
    x = operands.random_tensor((2, 3, 4, 5), ad.float32, layout, ad.Device("cpu"), 0)
    assert (x.shape, x.stride()) == ((2, 3, 4, 5), strides)
    assert bool(x.data_ptr() % 16) == (layout == "unaligned")
    assert len(np.unique(interop.to_numpy(x))) == 120


def test_every_library_gets_the_same_memory(monkeypatch):
    made, seen = operands.random_tensor((4,), ad.float32, "row", ad.Device("cpu"), 0), set()
    monkeypatch.setattr("interop._bench.cases.running.random_tensor", lambda *_: made)

    def negate(x):
        seen.add((type(x).__module__.partition(".")[0], ad.from_dlpack(x).data_ptr()))
        return -x

    libraries = ("adapter", "numpy", "torch")
    for library in libraries:
        assert rows_of("neg", {"f": negate}, library, shapes=[4], only=[])["f"].status == "ok"
    assert seen == {(library, made.data_ptr()) for library in libraries}


def one_element_off(a, b):
    result = a + b
    result[2, 3] += 0.01
    return result


def in_place(a, b):
    a += b
    return a


def right_only_at_first():
    errors = iter([0])
    return lambda a, b: a + b + next(errors, 1)


def fills_its_buffer_only_once():
    buffer = []
    return lambda a, b: (buffer or buffer.append(a + b) or buffer)[0]


@pytest.mark.parametrize(
    ("function", "status", "note"),
    [
        (one_element_off, "wrong", "its error is"),
        (lambda a, b: (a + b).astype(np.float16), "wrong", "its error is"),
        (lambda a, b: (a + b) * np.nan, "wrong", "NaN"),
        (lambda a, b: (a + b).astype(float) * 1e300, "wrong", "its error is"),
        (lambda a, b: (a + b)[None], "wrong", "shape [1, 6, 6], and not [6, 6]"),
        (lambda a, b: None, "wrong", "returned None"),
        (in_place, "wrong", "writes to operand 0"),
        (right_only_at_first(), "wrong", "its error is"),
        (fills_its_buffer_only_once(), "wrong", "NaN"),
        (lambda a, b: 1 // 0, "failed", "ZeroDivisionError"),
    ],
)
@pytest.mark.filterwarnings("ignore:overflow")
def test_a_bad_contender_is_labelled_and_harms_no_other(function, status, note):
    rows = square("add", {"bad": function, "good": np.add})
    assert statuses(rows) == {"bad": status, "good": "ok"}
    assert note in rows["bad"].note and not rows["bad"].samples


def test_a_tolerance_can_be_given():
    rounded = {"f": lambda a, b: (a + b).astype(np.float16)}
    assert square("add", rounded, tolerance=1e-3)["f"].status == "ok"
    assert square("add", rounded, tolerance=1e-5)["f"].status == "wrong"


def test_work_that_is_put_off_is_finished_inside_the_time():
    traced = []

    def function(a, b):
        with ad.tracing():
            traced.append(a + b)
        return traced[-1]

    assert square("add", {"f": function}, tensors="adapter")["f"].status == "ok"
    assert len(traced) == 4 and not any(x._storage._is_pending for x in traced)

    waits = []

    class Later(np.ndarray):
        block_until_ready = staticmethod(lambda: waits.append(1))

    square("add", {"f": lambda a, b: (a + b).view(Later)})
    assert len(waits) == 4


def test_the_callers_own_formula_is_the_reference():
    rows = square(lambda a, b: a * b + 1, {"right": lambda a, b: 1 + b * a, "other": np.multiply})
    assert statuses(rows) == {"right": "ok", "other": "wrong"}
    with pytest.raises(ValueError, match="the formula fails: TypeError"):
        square(lambda a: a, {"f": np.add})


def test_a_missing_library_is_a_row(monkeypatch):
    for name in ("torch", "onnxruntime"):
        monkeypatch.setitem(sys.modules, name, None)
    rows = rows_of("matmul", sizes={"mnk": 4}, skip=[])
    assert rows["adapter"].status == rows["NumPy"].status == "ok"
    notes = [rows[name].note for name in ("PyTorch", "torch.compile", "ONNX Runtime")]
    assert notes == ["torch is not installed"] * 2 + ["onnxruntime is not installed"]


def test_an_op_without_a_reference_is_a_row():
    [row] = rows_of("binary_cross_entropy", shapes=["4x4", "4x4"]).values()
    assert row.status == "failed" and "it has no reference" in row.note


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"functions": [abs]}, "functions must map names to functions"),
        ({"rounds": 2}, "rounds must be an int, at least 3; got 2"),
        ({"tensors": "jax"}, "tensors: there is no library 'jax'"),
        ({"cache": "hot"}, "cache: there is no state 'hot'"),
        ({"shape": 4}, "did you mean 'shapes'"),
        ({"output": "x.txt"}, "output must end in"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises((ValueError, TypeError), match=f"bench.run: .*{message}"):
        bench.run("neg", shapes=[4], device="cpu", **arguments)


def test_the_limits_are_rates_of_the_best_turn(monkeypatch):
    samples = {"adapter": [4.0, 3.0], "PyTorch": [2.0, 8.0], "NumPy": [5.0, 5.0]}

    def measure(entrants, *_):
        return {name: type("Timing", (), {"samples": samples[name]}) for name in entrants}

    monkeypatch.setattr(limits, "measure", measure)
    assert limits.copy_bandwidth(ad.Device("cpu"), 1000, quick=True) == 2 * 1000 / 2.0
    assert limits.product_rate(ad.Device("cpu"), "float32", quick=True) == 2 * 8**3 / 2.0


@pytest.mark.gpu
def test_the_vendors_variants_are_rows(device):
    is_simulated = machine.is_simulated(ad.Device(device))
    rows = rows_of(
        "matmul", device=device, sizes={"mnk": 16 if is_simulated else 1024}, skip="compile,kernels"
    )
    assert not {"wrong", "failed"} & set(statuses(rows).values())
    wanted = ["adapter", "adapter: tf32", "cuBLASLt", "cuBLASLt: algorithm 1"]
    if rows["cuTENSOR"].status == "ok" or is_simulated:
        wanted += ["cuTENSOR", "cuTENSOR: ttgt", "cuTENSOR: tf32", "cuTENSOR: 3xtf32"]
    assert all(rows[name].samples and rows[name].host_seconds for name in wanted)
    assert rows["adapter"].error < 1e-5 < rows["adapter: tf32"].error
    assert rows["adapter: tf32"].reduced_precision == "tf32"
    assert {"PyTorch", "CuPy", "nvmath", "ONNX Runtime"} <= rows.keys()


@pytest.mark.sim
@pytest.mark.parametrize(
    ("library", "rank", "winner"),
    [
        ("cublaslt", 0, "cuBLASLt"),
        ("cublaslt", 2, "cuBLASLt: algorithm 2"),
        ("cutensor", 1, "cuTENSOR: kernel rank 1"),
    ],
)
def test_events_time_the_variant_that_a_row_names(device, library, rank, winner):
    from tests import simulator

    with simulator.fastest(library, rank):  # All other work takes a minute more.
        rows = rows_of("matmul", device=device, sizes={"mnk": 16}, only="cublaslt,cutensor")
    assert [name for name, row in rows.items() if row.is_timed and row.seconds < 50] == [winner]


@pytest.mark.gpu
def test_a_function_that_writes_to_an_operand_on_a_gpu(device):
    def wipe(a, b):
        return a.copy_(a @ b)

    functions = {"bad": wipe, "good": ad.ops.matmul}
    rows = square("matmul", functions, tensors="adapter", device=device)
    assert statuses(rows) == {"bad": "wrong", "good": "ok"}
