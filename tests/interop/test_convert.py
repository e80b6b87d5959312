"""`interop.to_*` with the real NumPy, PyTorch and JAX, and with a stand-in for CuPy."""

import doctest
import shutil
import sys

import ml_dtypes
import numpy as np
import pytest
import torch

import adapter as ad
import interop
from tests.interop.exchange_cells import (
    CONVERT,
    FOUR_BIT,
    address_of,
    aligned,
    assert_same,
    check_cell,
    documented_cells,
    make,
    numpy_dtype,
    sample,
)
from tests.support import ROOT, run_python

# `make gpu-check` collects this file with whatever Python is at hand.
jax = pytest.importorskip("jax")
jnp = jax.numpy
CELLS = documented_cells()
DTYPES = [name for name in ad.__all__ if isinstance(getattr(ad, name), ad.DType)]
# For each view of an aligned array, the receivers that need a copy, as in the docs.
LAYOUTS = {
    "transposed": (lambda x: x.T, []),
    "one axis reversed, of length 1": (lambda x: x[:1][::-1], []),
    "no axes": (lambda x: x[0, 0, ...], []),
    "offset": (lambda x: x[1:], ["JAX"]),
    "gaps": (lambda x: x[:, :2], ["JAX"]),
    "stepped": (lambda x: x[:, ::2], ["JAX"]),
    "reversed": (lambda x: x[::-1], ["PyTorch", "JAX"]),
}


@pytest.fixture
def cupy(monkeypatch):
    from tests.simulator import cupy

    monkeypatch.setitem(sys.modules, "cupy", cupy)
    return cupy


@pytest.mark.parametrize("cell", [cell for cell in CELLS if not cell.mark], ids=str)
def test_the_table(cell):
    check_cell(cell)


@pytest.mark.sim
@pytest.mark.parametrize("cell", [cell for cell in CELLS if cell.mark == "†"], ids=str)
def test_the_table_with_the_stand_in(cell, cupy):
    check_cell(cell)


def test_the_table_is_fresh_and_whole(tmp_path):
    run_python("tools/exchange_table.py", "--check")
    assert len(set(map(str, CELLS))) == len(CELLS) == (8 * len(DTYPES) - 2 * 2) * len(CONVERT)
    page = shutil.copy(ROOT / "docs/exchange.md", tmp_path)
    with open(page, "r+", encoding="utf-8") as file:
        text = file.read().replace("| refused |", "| shared  |", 1)
        file.seek(0)
        file.write(text)
    done = run_python("tools/exchange_table.py", "--check", f"--page={page}", check=False)
    assert done.returncode == 1 and "stale" in done.stderr


def check_layout(source, expected, destination, is_copied):
    convert = CONVERT[destination]
    result = convert(source, copy=None)
    assert_same(result, expected)
    assert (address_of(result) != address_of(source)) == is_copied
    if is_copied:
        with pytest.raises(BufferError, match=f"{convert.__name__}: copy=False, but x must be"):
            convert(source, copy=False)
    else:
        assert address_of(convert(source, copy=False)) == address_of(source)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("destination", ["NumPy", "PyTorch", "JAX"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e5m2", "complex64", "bool"])
def test_layouts(layout, destination, dtype):
    view, copied_for = LAYOUTS[layout]
    values = view(sample(dtype))
    check_layout(ad.from_numpy(values), values, destination, destination in copied_for)


@pytest.mark.sim
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["int16", "float32", "complex128", "float8_e5m2"])
def test_layouts_to_and_from_cupy(layout, dtype, cupy):
    view, values = LAYOUTS[layout][0], sample(dtype)
    theirs = view(make("CuPy", "GPU", values))
    ours = ad.from_dlpack(theirs)
    assert ours.data_ptr() == theirs.data.ptr
    check_layout(ours, view(values), "CuPy", False)


@pytest.mark.parametrize("destination", ["NumPy", "PyTorch", "JAX"])
def test_broadcast_empty_and_deep_tensors(destination):
    row = sample("float32", (6,))
    wide = ad.from_numpy(row).expand(4, 6)
    check_layout(wide, np.broadcast_to(row, (4, 6)), destination, destination == "JAX")
    deep = row.reshape((1,) * 63 + (6,))
    check_layout(ad.from_numpy(deep), deep, destination, False)
    for empty in (row[1:1], sample("bfloat16")[::-1, :0], np.zeros((0, 3), ml_dtypes.float8_e5m2)):
        assert_same(CONVERT[destination](ad.from_numpy(empty), copy=False), empty)


@pytest.mark.parametrize("seed", range(6))
def test_random_views_keep_their_values_through_random_routes(seed):
    random = np.random.default_rng(seed)
    for _ in range(10):
        dtype = random.choice(["int16", "bfloat16", "float32", "float8_e4m3fn"])
        values = aligned(sample(dtype, (3, 4, 5)), random.choice([0, 0, 1, 4]))
        steps = random.choice([1, 1, 1, 2, -1, -2], 3)
        x = values = values[tuple(np.s_[::step] for step in steps)].transpose(random.permutation(3))
        for destination in random.choice(["adapter", "NumPy", "PyTorch", "JAX"], 5):
            x = CONVERT[destination](x, copy=[None, None, True][random.integers(3)])
            assert_same(x, values)


@pytest.mark.parametrize("dtype", FOUR_BIT)
@pytest.mark.parametrize("destination", ["NumPy", "JAX"])
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 3), (4, 6)])
def test_4_bit_values_in_odd_shapes(dtype, destination, shape):
    values = sample(dtype, shape)
    ours = ad.from_dlpack(values, copy=None)
    assert_same(ours, values)
    assert_same(CONVERT[destination](ours.T), values.T)
    assert_same(ad.from_dlpack(values.T, copy=None), values.T)
    assert_same(ad.from_dlpack(jnp.asarray(values), copy=None), values)


def test_float4_pairs():
    values = sample("float4_e2m1fn")
    pairs = make("PyTorch", "CPU", values)
    check_layout(ad.from_dlpack(pairs[1::2, 1:]), values[1::2, 2:], "PyTorch", False)
    check_layout(ad.from_dlpack(pairs).T, values.T, "PyTorch", True)
    check_layout(ad.from_dlpack(pairs)[::-1], values[::-1], "PyTorch", True)
    assert_same(ad.from_dlpack(pairs[1, 1]), values[1, 2:4])
    # Rows of three values: every other one starts in the middle of a byte.
    thirds = ad.from_dlpack(pairs).reshape(8, 3)
    check_layout(thirds[:, :2], values.reshape(8, 3)[:, :2], "PyTorch", True)
    with pytest.raises(BufferError, match=r"to_torch: .*in pairs.*shape \(8, 3\)"):
        interop.to_torch(thirds)
    for unknown in (pairs.T, pairs[:, ::2]):
        with pytest.raises(BufferError, match=r"to_numpy: .*axis along which they pair is unknown"):
            interop.to_numpy(unknown)


def test_read_only_data_is_never_written_unasked():
    frozen = sample("float32")
    frozen.flags.writeable = False
    interop.to_torch(frozen).zero_()
    assert_same(frozen, sample("float32"))
    assert interop.to_torch(frozen, copy=False).data_ptr() == frozen.ctypes.data
    assert interop.to_jax(frozen, copy=False).unsafe_buffer_pointer() == frozen.ctypes.data
    for source in (ad.from_numpy(frozen), jnp.ones(2), jnp.ones(2, "bfloat16")):
        assert not interop.to_numpy(source).flags.writeable
        assert interop.to_numpy(source, copy=True).flags.writeable


def test_what_cannot_be_imported_as_it_lies_is_copied():
    z = torch.tensor([1 + 2j])
    assert interop.to_numpy(z.conj()).tolist() == [1 - 2j]
    assert interop.to_jax(z.conj().imag).tolist() == [-2]
    assert interop.to_torch(np.arange(3, dtype=">i2")).tolist() == [0, 1, 2]
    with pytest.raises(BufferError, match=r"to_numpy: cannot share the memory of x: .*conjugated"):
        interop.to_numpy(z.conj(), copy=False)
    with pytest.raises(BufferError, match=r"to_jax: cannot import x: .*detach"):
        interop.to_jax(torch.ones(1, requires_grad=True), copy=True)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_jax_array_that_is_still_computing_is_waited_for(dtype):
    @jax.jit
    def slow(m, scale):
        return (jax.lax.fori_loop(0, 20, lambda _, m: m @ m / 256, m) * scale).astype(dtype)

    for scale in (2.0, 3.0, 4.0):
        pending = slow(jnp.ones((256, 256)), scale)
        ours = ad.from_dlpack(pending)
        assert pending.is_ready()
        assert ours[-1, -1].item() == scale


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_jax_memory_survives_deletion_and_donation(dtype):
    deleted, donated = jnp.ones(1 << 20, dtype), jnp.ones(1 << 20, dtype)
    views = [interop.to_numpy(deleted), interop.to_numpy(donated)]
    deleted.delete()
    jax.jit(lambda x: x * 5, donate_argnums=0)(donated).block_until_ready()
    jnp.zeros(1 << 20, dtype).block_until_ready()
    assert all((view == 1).all() for view in views)
    with pytest.raises(BufferError, match="deleted"):
        ad.from_dlpack(deleted)


def test_jax_values_that_have_no_memory_to_share():
    with pytest.raises(TypeError, match="PRNGKey"):
        interop.to_numpy(jax.random.key(0))
    with pytest.raises(BufferError, match="JAX is tracing it"):
        jax.jit(interop.to_numpy)(jnp.ones(2))


def test_a_jax_array_on_several_devices_is_not_taken_for_one_shard():
    script = """
import jax, numpy as np, pytest, adapter as ad
from jax.sharding import Mesh, NamedSharding, PartitionSpec
sharding = NamedSharding(Mesh(jax.devices(), "x"), PartitionSpec("x"))
for dtype in ("float32", "bfloat16"):
    with pytest.raises(BufferError, match="2 devices"):
        ad.from_dlpack(jax.device_put(np.arange(4).astype(dtype), sharding))
print(ad.from_dlpack(jax.device_put(np.arange(2), jax.devices()[1])).tolist())
"""
    done = run_python("-c", script, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="2")
    assert done.stdout == "[0, 1]\n"


@pytest.mark.parametrize("convert", [interop.to_numpy, interop.to_torch, interop.to_jax])
def test_bad_arguments(convert):
    with pytest.raises(TypeError, match=rf"{convert.__name__}: x must be a tensor.*got \[1\]"):
        convert([1])
    with pytest.raises(TypeError, match=f"{convert.__name__}: copy must be .*got 'no'"):
        convert(np.ones(1), copy="no")
    for dtype in (ad.float32, ad.bfloat16):
        for copy in (None, True):
            with pytest.raises(RuntimeError, match=f"{convert.__name__}: the tensor is fake"):
                convert(ad.Tensor.fake(ad.FakeTensor(2, dtype)), copy=copy)


@pytest.mark.parametrize(
    ("module", "convert"), [("cupy", interop.to_cupy), ("ml_dtypes", interop.to_numpy)]
)
def test_a_missing_library_is_named(module, convert, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ModuleNotFoundError, match=f"{convert.__name__}: {module} is not installed"):
        convert(ad.ones(1, dtype=ad.bfloat16))


def test_importing_interop_loads_no_framework():
    script = """
import sys, numpy
before = set(sys.modules)
import interop
loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
print(sorted(loaded - sys.stdlib_module_names))
"""
    assert run_python("-c", script).stdout == "['adapter', 'interop']\n"


@pytest.mark.parametrize("documented", [interop, *[getattr(interop, n) for n in interop.__all__]])
def test_the_docstrings_examples_run(documented):
    names = {"ad": ad, "np": np, "interop": interop}
    examples = doctest.DocTestParser().get_doctest(documented.__doc__, names, "interop", "", 0)
    assert doctest.DocTestRunner().run(examples).failed == 0


@pytest.mark.sim
@pytest.mark.parametrize("convert", [interop.to_torch, interop.to_jax])
def test_a_framework_without_cuda_refuses_gpu_memory(convert, monkeypatch):
    def no_backend(name):
        raise RuntimeError(f"Unknown backend {name}")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(jax, "devices", no_backend)
    with pytest.raises(BufferError, match=f"{convert.__name__}: x is on cuda:0, which this"):
        convert(ad.ones(1, device="cuda"))


EXPORTS = [interop.to_numpy, interop.to_torch, interop.to_jax, np.asarray, np.from_dlpack]


@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_runs_traced_work(export):
    values = sample("int16")
    with ad.tracing():
        assert_same(export(ad.from_numpy(values) + 1), values + 1)


@pytest.mark.parametrize("dtype", ["bfloat16", "float4_e2m1fn"])
@pytest.mark.parametrize("export", EXPORTS[:3])
def test_an_export_as_other_bits_runs_traced_work(export, dtype):
    values = np.array([[1, -2], [0.5, 6]], np.float32)
    with ad.tracing():
        result = export(ad.from_numpy(values).cast(getattr(ad, dtype)))
    assert_same(result, values.astype(getattr(ml_dtypes, dtype)))


@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_waits_for_a_cpu_stream(export):
    with ad.placement(ad.Stream.create("cpu")):
        x = ad.zeros(1 << 20)
        for _ in range(20):
            x.add_(1)
        assert np.asarray(export(x))[-1] == 20


@pytest.mark.parametrize("scope", [ad.tracing, lambda: ad.placement(ad.Stream.create("cpu"))])
@pytest.mark.parametrize("dtype", ["float32", "int4"])
def test_a_copy_has_read_its_source_when_it_returns(scope, dtype):
    source = np.ones(1 << 20, numpy_dtype(dtype))
    with scope():
        copied = ad.from_dlpack(source, copy=True)
        source.view(np.uint8)[::-1] = 0
    assert_same(copied, np.ones_like(source))


@pytest.mark.parametrize("export", EXPORTS[:3])
def test_an_export_cannot_be_captured(export):
    for dtype in (ad.float32, ad.bfloat16):
        with pytest.raises(RuntimeError, match=export.__name__):
            ad.capture(lambda x: export(x + 1))(ad.ones(2, dtype=dtype))
