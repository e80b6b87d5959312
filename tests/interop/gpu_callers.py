"""CuPy and PyTorch as callers on a GPU: the real ones, or stand-ins on the simulator's memory."""

import contextlib
import ctypes
import sys
import types
from unittest import mock

import numpy as np
import torch
from cuda.bindings import driver

from interop.ops import _torch_calls  # noqa: F401 - it must bind the real PyTorch
from tests.simulator import _cupy_cuda, arrays
from tests.simulator import cupy as simulated_cupy


class CuPy:
    def __init__(self, cupy):
        self.cupy, self.array_type = cupy, cupy.ndarray
        self.put, self.get = cupy.asarray, cupy.asnumpy

    def side_stream(self):
        return self.cupy.cuda.Stream(non_blocking=True)

    def keep_busy(self):
        """The simulator needs no help: it runs all work as late as it may."""
        if self.cupy is not simulated_cupy:
            with torch.cuda.stream(torch.cuda.ExternalStream(self.stream_handle())):
                torch.cuda._sleep(100_000_000)

    def stream_handle(self):
        return self.cupy.cuda.get_current_stream().ptr

    def overwrite(self, array, values):
        array.set(values)

    def capture(self, function):
        """The function's results, and what replays it on the current stream."""
        if self.cupy is simulated_cupy:
            return _capture_in_simulator(function)
        with self.side_stream() as stream:
            stream.begin_capture()
            try:
                results = function()
            finally:
                graph = stream.end_capture()
        # CuPy's pool gives a stream's freed blocks to that stream alone, which nothing else uses.
        return results, lambda keep=stream: graph.launch()


def _capture_in_simulator(function):
    """As `torch.cuda.graph` does: on a new stream, in the strictest mode, with its own pool."""
    cuda = simulated_cupy.cuda
    cuda.Device().synchronize()
    pool = [cuda.alloc(1 << 20)]
    cuda.Device().synchronize()

    def from_pool(nbytes, kind):
        pool.append(pool[-1] + -(-nbytes // 512) * 512)
        return pool[-2]

    with cuda.Stream(non_blocking=True) as stream:
        strictest = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
        arrays.checked(driver.cuStreamBeginCapture(stream.ptr, strictest))
        try:
            # Plans keep `alloc` itself, which in CuPy asks whatever allocator is current.
            with mock.patch.object(_cupy_cuda, "_allocate", from_pool):
                results = function()
        finally:
            ended = driver.cuStreamEndCapture(stream.ptr)
    graph = arrays.checked(driver.cuGraphInstantiate(arrays.checked(ended), 0))

    def replay(keep=pool):
        arrays.checked(driver.cuGraphLaunch(graph, cuda.get_current_stream().ptr))

    return results, replay


class PyTorch:
    array_type = torch.Tensor

    def put(self, values):
        return torch.from_numpy(values).cuda()

    def get(self, tensor):
        return tensor.cpu().numpy()

    def side_stream(self):
        return torch.cuda.stream(torch.cuda.Stream())

    def keep_busy(self):
        torch.cuda._sleep(100_000_000)

    def overwrite(self, tensor, values):
        tensor.copy_(torch.from_numpy(values))

    def capture(self, function):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            results = function()
        return results, graph.replay


class _OnGpu(torch.Tensor):
    """A CPU tensor whose address is a GPU's. PyTorch takes its views without touching memory."""

    is_cpu = False

    @property
    def device(self):
        return torch.device("cuda", arrays.locate(self.untyped_storage().data_ptr())[1])


def _empty_strided(shape, strides, *, dtype, device):
    assert simulated_cupy.cuda.Device().id == device.index
    nbytes = max(int(np.prod(shape)), 1) * dtype.itemsize
    memory = simulated_cupy.cuda.alloc(nbytes)
    buffer = (ctypes.c_char * nbytes).from_address(memory.ptr)
    buffer.owner = memory
    return torch.frombuffer(buffer, dtype=dtype).as_strided(shape, strides).as_subclass(_OnGpu)


class _Overlay(types.SimpleNamespace):
    __hash__ = object.__hash__

    def __getattr__(self, name):
        return getattr(self.real, name)


simulated_torch = _Overlay(
    real=torch,
    Tensor=_OnGpu,
    empty_strided=_empty_strided,
    empty=lambda count, **where: _empty_strided((count,), (1,), **where),
    _C=_Overlay(
        real=torch._C,
        _cuda_getCurrentRawStream=lambda index: simulated_cupy.cuda.get_current_stream(index).ptr,
    ),
)


class SimulatedPyTorch(CuPy):
    """It shares the streams and the pool of the stand-in for CuPy."""

    def __init__(self):
        super().__init__(simulated_cupy)
        self.array_type, self.put, self.get = _OnGpu, self._put, lambda x: self._as_cupy(x).get()

    def _put(self, values):
        like, device = torch.from_numpy(values), torch.device("cuda", self.cupy.cuda.Device().id)
        tensor = _empty_strided(like.shape, like.stride(), dtype=like.dtype, device=device)
        self.overwrite(tensor, values)
        return tensor

    def overwrite(self, tensor, values):
        self._as_cupy(tensor).set(values)

    def _as_cupy(self, tensor):
        cuda, dtype = self.cupy.cuda, str(tensor.dtype).removeprefix("torch.")
        memory = cuda.MemoryPointer(cuda.UnownedMemory(tensor.data_ptr(), 0, tensor), 0)
        strides = tuple(stride * tensor.element_size() for stride in tensor.stride())
        return self.cupy.ndarray(tuple(tensor.shape), dtype, memory, strides)


@contextlib.contextmanager
def caller_named(name, is_simulated, monkeypatch):
    if not is_simulated:
        yield PyTorch() if name == "PyTorch" else CuPy(__import__("cupy"))
        return
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "cupy", simulated_cupy)
        if name == "PyTorch":
            patch.setitem(sys.modules, "torch", simulated_torch)
        yield SimulatedPyTorch() if name == "PyTorch" else CuPy(simulated_cupy)
