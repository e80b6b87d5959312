"""The real PyTorch, CuPy and JAX, kept busy on side streams. Only a GPU can run these."""

import re
import runpy
import types

import numpy as np
import pytest
import torch

import adapter as ad
import interop
from tests.interop import exchange_cells
from tests.support import ROOT

pytestmark = pytest.mark.cuda
SIZE = 1 << 22


def keep_busy():
    torch.cuda._sleep(200_000_000)


@pytest.fixture(autouse=True)
def compiled_kernels():
    """Compiling would give the busy stream time to finish."""
    (ad.ones(SIZE, device="cuda") + 1.0).synchronize()


def test_we_wait_for_pytorchs_side_stream():
    with torch.cuda.stream(torch.cuda.Stream()):
        theirs = torch.zeros(SIZE, device="cuda")
        keep_busy()
        ours = ad.from_dlpack(theirs.fill_(2))
    assert ours.data_ptr() == theirs.data_ptr()
    assert (ours + 1.0).to("cpu").numpy().min() == 3


def test_pytorchs_side_stream_waits_for_us():
    keep_busy()
    ours = ad.ones(SIZE, device="cuda") + 1.0
    with torch.cuda.stream(torch.cuda.Stream()):
        assert torch.from_dlpack(ours).min().item() == 2


def test_pytorch_cannot_reuse_memory_that_we_have_yet_to_read():
    keep_busy()
    with torch.cuda.stream(torch.cuda.Stream()):
        result = ad.ops.add(torch.ones(SIZE, device="cuda"), 1.0)
        torch.zeros(SIZE, device="cuda")
    assert result.to("cpu").numpy().min() == 2


def test_we_cannot_reuse_memory_that_pytorch_has_yet_to_read():
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        shared = torch.from_dlpack(ad.ones(SIZE, device="cuda"))
        keep_busy()
        lowest = shared.min()
    del shared
    ad.full(SIZE, 0.0, device="cuda")
    side.synchronize()
    assert lowest.item() == 1


def test_pinned_memory_is_read_before_the_copy_returns():
    pinned = torch.ones(SIZE).pin_memory()
    keep_busy()
    ours = ad.from_dlpack(pinned).to("cuda")
    pinned.zero_()
    assert ours.to("cpu").numpy().min() == 1


def test_cupy_both_ways_on_a_busy_stream():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        theirs = cupy.zeros(SIZE, cupy.float32)
        for _ in range(500):
            theirs += 1
        ours = ad.from_dlpack(theirs)
        keep_busy()
        assert ours.data_ptr() == theirs.data.ptr
        assert cupy.from_dlpack(ours + 1.0).min().item() == 501


@pytest.mark.parametrize("cell", [c for c in exchange_cells.documented_cells() if c.mark], ids=str)
def test_the_table(cell, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if "CuPy" in (cell.source, cell.destination):
        pytest.importorskip("cupy")
    if "JAX" in (cell.source, cell.destination):
        jax = pytest.importorskip("jax")
        if cell.place == "GPU" and jax.default_backend() != "gpu":
            pytest.skip("this JAX has no CUDA")
    exchange_cells.check_cell(cell)


def test_between_pytorch_and_cupy_on_busy_streams():
    cupy = pytest.importorskip("cupy")
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
        theirs = torch.zeros(SIZE, device="cuda")
        keep_busy()
        shared = interop.to_cupy(theirs.fill_(2), copy=False)
        for _ in range(500):
            shared += 1
        assert interop.to_torch(shared, copy=False).min().item() == 502


def test_the_cuda_array_interface_both_ways():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        theirs = cupy.zeros(SIZE, cupy.float32)
        for _ in range(500):
            theirs += 1
        only = types.SimpleNamespace(__cuda_array_interface__=theirs.__cuda_array_interface__)
        ours = ad.ops.add(only, 1.0)
        shared = cupy.asarray(ours)
        assert shared.data.ptr == ours.data_ptr() and shared.min().item() == 501
    assert torch.as_tensor(ours, device="cuda").data_ptr() == ours.data_ptr()


def test_cupys_managed_memory_and_negative_strides():
    cupy = pytest.importorskip("cupy")
    theirs = cupy.ndarray(4, cupy.float32, cupy.cuda.malloc_managed(16))
    theirs.set(np.arange(4, dtype=np.float32))
    backwards = ad.from_dlpack(theirs[::-1])
    assert backwards.tolist() == interop.to_torch(backwards).tolist() == [3, 2, 1, 0]
    assert interop.to_cupy(backwards, copy=False).data.ptr == theirs.data.ptr + 12


def test_pytorchs_pinned_memory_reaches_numpy_and_comes_back():
    pinned = torch.ones(4).pin_memory()
    assert ad.from_dlpack(pinned).storage()._kind.name == "PINNED"
    assert interop.to_torch(interop.to_numpy(pinned)).data_ptr() == pinned.data_ptr()


def test_an_op_orders_pytorchs_stream_and_cupys():
    cupy = pytest.importorskip("cupy")
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
        x, out = torch.zeros(SIZE, device="cuda"), cupy.zeros(SIZE, cupy.float32)
        interop.ops.add(x, out, out=out)
        for _ in range(500):
            out += 1
        keep_busy()
        assert interop.ops.add(x.fill_(2), out, out=out).min().item() == 502


def test_a_compiled_step_with_a_gradient_and_quantized_weights_in_pytorchs_graph():
    x = torch.randn(4, 64, device="cuda")
    weight = torch.randint(-127, 128, (64, 64), device="cuda").float()
    codes = ad.QTensor(weight.to(torch.int8), "int8", (64, 64), torch.ones(64, device="cuda"))

    @torch.compile(fullgraph=True, backend="aot_eager")
    def forward(x, weight):
        return interop.ops.linear(interop.ops.qlinear_woq(x, codes), weight)

    def step():
        leaf = weight.detach().requires_grad_()
        y = forward(x, leaf)
        return y.detach(), *torch.autograd.grad(y.sum(), leaf)

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y, gradient = step()
    x.copy_(torch.randint(-2, 3, x.shape))
    graph.replay()
    hidden = x.double() @ weight.double().T
    torch.testing.assert_close(y.double(), hidden @ weight.double().T, rtol=1e-5, atol=1)
    assert torch.equal(gradient.double(), hidden.sum(0).expand(64, 64))


def test_ops_on_jaxs_gpu_arrays(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")

    def busy_then_ours(x):
        x = jax.lax.fori_loop(0, 500, lambda _, x: x + 1, x)
        return interop.ops.add(x, 1.0) * 2

    for function in (busy_then_ours, jax.jit(busy_then_ours)):
        result = function(jax.numpy.zeros(SIZE))
        assert result.device.platform == "gpu" and result.min() == result.max() == 1002
    for embedding in (interop.ops.embedding, jax.jit(interop.ops.embedding)):
        with pytest.raises(Exception, match="ids holds 9"):
            embedding(jax.numpy.array([9]), jax.numpy.ones((2, 2))).block_until_ready()
    with torch.cuda.stream(torch.cuda.Stream()):
        assert interop.ops.add(torch.ones(SIZE, device="cuda"), result).min().item() == 1003


@pytest.mark.parametrize(
    ("example", "needs"), [("cupy_stream", "cupy"), ("jax_jit", "jax"), ("torch_compile", "triton")]
)
def test_the_drop_in_examples(example, needs, capsys, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    monkeypatch.setattr("sys.argv", [example])
    pytest.importorskip(needs)
    runpy.run_path(str(ROOT / f"examples/{example}.py"), run_name="__main__")
    errors = re.findall(r"by ([\d.e+-]+)", capsys.readouterr().out)
    assert errors and max(map(float, errors)) < 1e-3
