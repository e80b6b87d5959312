"""Other libraries as contenders, on the adapter's memory."""

from __future__ import annotations

import contextlib
import functools
import importlib
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import adapter as ad

from ..._convert import to_cupy, to_numpy, to_torch
from .. import machine
from .case import Case
from .contender import Contender, Unavailable
from .ours import takes_tf32

SHARERS: dict[str, Callable[[ad.Tensor], Any]] = {
    "adapter": lambda x: x,
    "torch": functools.partial(to_torch, copy=False),
    "numpy": functools.partial(to_numpy, copy=False),
    "cupy": functools.partial(to_cupy, copy=False),
}
_ATTENTION_BACKENDS = {
    "flash": "FLASH_ATTENTION",
    "efficient": "EFFICIENT_ATTENTION",
    "cuDNN": "CUDNN_ATTENTION",
    "math": "MATH",
}
_ONNX_OPSET, _ONNX_IR = 23, 11
_ONNX_TYPES = {"float32": "FLOAT", "float64": "DOUBLE"}

Call = Callable[[], Any]


def contenders(
    case: Case, operands: Sequence[ad.Tensor], cleanup: contextlib.ExitStack
) -> Iterator[Contender]:
    operation, on_gpu = case.operation, operands[0].device.type == "cuda"
    # The caller's own formula is only the reference.
    has_formula = operation.formula and operation.ours
    makers: dict[str, tuple[object, str, Callable[..., Iterator[Contender]]]] = {
        "torch": (operation.torch, "PyTorch", _eager),
        "compile": (operation.torch, "torch.compile", _compiled),
        "numpy": (has_formula and not on_gpu, "NumPy", _numpy),
        "cupy": (has_formula and on_gpu, "CuPy", _cupy),
        "nvmath": (operation.nvmath and on_gpu, "nvmath", functools.partial(_nvmath, cleanup)),
        "onnxruntime": (operation.onnx, "ONNX Runtime", _onnx_runtime),
    }
    for group, (applies, title, make) in makers.items():
        if applies and group in case.groups:
            blank = Contender(title, title, "peer", lambda: lambda: None)
            try:
                yield from make(blank, case, operands)
            except Exception as error:
                yield blank._replace(prepare=functools.partial(_raise, error))


def _raise(error: Exception) -> Call:
    raise error


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise Unavailable(f"{error.name} is not installed") from None


def _shared(library: str, operands: Sequence[ad.Tensor]) -> list[Any]:
    _library(library)
    if library == "torch" and not machine.torch_on(operands[0].device):
        raise Unavailable("this PyTorch has no CUDA")
    return [SHARERS[library](x) for x in operands]


def _eager(blank: Contender, case: Case, operands: Sequence[ad.Tensor]) -> Iterator[Contender]:
    tensors, torch, device = _shared("torch", operands), _library("torch"), operands[0].device
    assert case.operation.torch
    call = functools.partial(case.operation.torch, torch, *tensors)
    eager = blank._replace(prepare=lambda: call, scope=functools.partial(torch_tf32, False))
    yield eager._replace(refusals=(NotImplementedError,))
    if takes_tf32(case, device):
        scope = functools.partial(torch_tf32, True)
        yield eager._replace(name="PyTorch: tf32", scope=scope, reduced_precision="tf32")
    for name, member in _ATTENTION_BACKENDS.items() if case.operation.family == "attention" else ():
        if device.type == "cuda" or name in ("flash", "math"):
            attention = _library("torch.nn.attention")
            scope = functools.partial(attention.sdpa_kernel, getattr(attention.SDPBackend, member))
            yield eager._replace(name=f"PyTorch: {name}", scope=scope, refusals=(RuntimeError,))


@contextlib.contextmanager
def torch_tf32(is_allowed: bool) -> Iterator[None]:
    """By default PyTorch's convolutions round to TF32, and its products do not."""
    backends = importlib.import_module("torch").backends
    matmul, cudnn = backends.cuda.matmul, backends.cudnn
    switches = (matmul, cudnn.conv, cudnn.rnn)
    before = [switch.fp32_precision for switch in switches]
    try:
        # These older flags set the newer ones too. If the two disagree, torch.compile raises.
        matmul.allow_tf32 = cudnn.allow_tf32 = is_allowed
        yield
    finally:
        matmul.allow_tf32, cudnn.allow_tf32 = (precision == "tf32" for precision in before[:2])
        for switch, precision in zip(switches, before, strict=True):
            switch.fp32_precision = precision


def _compiled(blank: Contender, case: Case, operands: Sequence[ad.Tensor]) -> Iterator[Contender]:
    tensors, torch, function = _shared("torch", operands), _library("torch"), case.operation.torch
    _library("torch._dynamo")
    assert function

    def entry(*tensors: Any) -> Any:
        return function(torch, *tensors)

    # PyTorch compiles one piece of code only a few times, and then runs it eagerly unannounced.
    fresh = types.FunctionType(entry.__code__.replace(), globals(), closure=entry.__closure__)
    yield blank._replace(
        prepare=lambda: functools.partial(torch.compile(fresh, dynamic=False), *tensors),
        scope=functools.partial(torch_tf32, False),
    )


def _numpy(blank: Contender, case: Case, operands: Sequence[ad.Tensor]) -> Iterator[Contender]:
    dtypes = {x.dtype for x in operands}
    if ad.bfloat16 in dtypes:
        raise Unavailable("it has no bfloat16")
    if ad.float16 in dtypes and case.operation.family:
        raise Unavailable("its BLAS has no float16, and its own loop would take minutes")
    yield _by_formula(blank, case, "numpy", operands)


def _cupy(blank: Contender, case: Case, operands: Sequence[ad.Tensor]) -> Iterator[Contender]:
    scope = functools.partial(_library("cupy").cuda.Device, operands[0].device.index)
    yield _by_formula(blank, case, "cupy", operands)._replace(scope=scope)


def _by_formula(
    blank: Contender, case: Case, name: str, operands: Sequence[ad.Tensor]
) -> Contender:
    assert case.operation.formula
    call = functools.partial(case.operation.formula, _library(name), *_shared(name, operands))
    return blank._replace(prepare=lambda: call)


def _nvmath(
    cleanup: contextlib.ExitStack, blank: Contender, case: Case, operands: Sequence[ad.Tensor]
) -> Iterator[Contender]:
    carrier = "torch" if machine.torch_on(operands[0].device) else "cupy"
    if not machine.installed(carrier):
        raise Unavailable("it takes only the tensors of CuPy or of PyTorch with CUDA")
    nvmath, tensors, make = _library("nvmath"), _shared(carrier, operands), case.operation.nvmath
    _library("nvmath.linalg.advanced"), _library("nvmath.tensor")
    assert make

    def prepare() -> Call:
        planned = cleanup.enter_context(make(nvmath, *tensors))
        planned.plan()
        execute: Call = planned.execute
        return execute

    yield blank._replace(prepare=prepare, refusals=(ValueError, NotImplementedError))


def _onnx_runtime(
    blank: Contender, case: Case, operands: Sequence[ad.Tensor]
) -> Iterator[Contender]:
    runtime, onnx, device = _library("onnxruntime"), _library("onnx"), operands[0].device
    provider = f"{device.type.upper()}ExecutionProvider"
    if provider not in runtime.get_available_providers():
        raise Unavailable(f"this build has no {provider}")
    if not all(x.is_contiguous() for x in operands):
        raise Unavailable("it takes only row-major operands")
    settings = runtime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = ad.get_num_threads(), 4
    on_gpu = {"device_id": device.index, "user_compute_stream": "1", "use_tf32": 0}
    running = runtime.RunOptions()
    if device.type == "cuda":
        settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        running.add_run_config_entry("disable_synchronize_execution_providers", "1")

    def prepare() -> Call:
        [like], nodes = case.results, case.operation.onnx
        result = ad.empty(like.shape, dtype=like.dtype, device=device)
        tensors = {f"x{i}": x for i, x in enumerate(operands)} | {f"y{len(nodes) - 1}": result}
        session = runtime.InferenceSession(
            _onnx_model(onnx, case, tensors),
            settings,
            [(provider, on_gpu if device.type == "cuda" else {})],
            enable_fallback=False,
        )
        binding = session.io_binding()
        for name, x in tensors.items():
            bind = binding.bind_output if x is result else binding.bind_input
            place = device.type, device.index if device.type == "cuda" else 0
            bind(name, *place, _onnx_type(onnx, x), list(x.shape), x.data_ptr())

        def call() -> ad.Tensor:
            session.run_with_iobinding(binding, running)
            return result

        return call

    errors = _library("onnxruntime.capi.onnxruntime_pybind11_state")
    yield blank._replace(prepare=prepare, refusals=(errors.NotImplemented, errors.InvalidGraph))


def _onnx_type(onnx: Any, x: ad.Tensor) -> int:
    return int(getattr(onnx.TensorProto, _ONNX_TYPES.get(x.dtype.name, x.dtype.name.upper())))


def _onnx_model(onnx: Any, case: Case, tensors: dict[str, ad.Tensor]) -> bytes:
    helper = onnx.helper
    *inputs, output = (
        helper.make_tensor_value_info(name, _onnx_type(onnx, x), list(x.shape))
        for name, x in tensors.items()
    )
    nodes = [
        helper.make_node(op, sources, [f"y{index}"], **attributes)
        for index, (op, sources, attributes) in enumerate(case.operation.onnx)
    ]
    graph = helper.make_graph(nodes, "case", inputs, [output])
    opsets = [helper.make_opsetid("", _ONNX_OPSET)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=_ONNX_IR)
    return bytes(model.SerializeToString())
