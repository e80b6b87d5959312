"""A captured function on a GPU: a CUDA graph, made by capturing its planned launches.

The user's code never runs inside a stream capture, so nothing that it does can invalidate one. A
graph has fixed addresses: small inputs and results pass through memory of its own, and for the rest
there is a graph for each set of addresses.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._core.layout import round_up
from ..._core.script import Direction, Script, filled
from ..._core.storage import Storage
from .driver import check, cuda
from .queue import CudaQueue

# Copying this much takes a few microseconds, about as long as launching the graph.
MAX_STAGED_BYTES = 4 << 20
MAX_GRAPHS = 16


class _Capturing:
    """What launches see in place of the queue that will run them."""

    def __init__(self, queue: CudaQueue, handle: Any) -> None:
        self.handle = handle
        self.faults = queue.faults
        self.may_fail = False


class _Graph:
    _executable: Any = None

    def __init__(self, script: Script, queue: CudaQueue, addresses: Sequence[int]) -> None:
        self._gpu = queue.gpu
        stream = queue.gpu.new_stream()
        capturing = _Capturing(queue, stream)
        graph = None
        try:
            # A stricter mode would fail if a finalizer of another library called CUDA meanwhile.
            relaxed = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            check(cuda.cuStreamBeginCapture(stream, relaxed), "capture: starting a CUDA graph")
            try:
                for run, operands in script.launches:
                    run(capturing, *filled(operands, addresses))
            finally:
                ended = cuda.cuStreamEndCapture(stream)
                graph = None if ended[0] else ended[1]
            check(ended, "capture: finishing a CUDA graph")
            self._executable = check(
                cuda.cuGraphInstantiate(graph, 0), "capture: instantiating a CUDA graph"
            )
        finally:
            if graph is not None:
                cuda.cuGraphDestroy(graph)
            cuda.cuStreamDestroy(stream)
        self._may_fail = capturing.may_fail

    def launch(self, queue: CudaQueue) -> None:
        queue.may_fail |= self._may_fail
        check(cuda.cuGraphLaunch(self._executable, queue.handle), "capture: launching a CUDA graph")

    def __del__(self) -> None:
        if self._executable is not None:
            self._gpu.destroy_later("cuGraphExecDestroy", self._executable)


class GraphReplayer:
    def __init__(self, script: Script) -> None:
        self._script = script
        self._graphs: dict[tuple[int, ...], _Graph] = {}
        self._staging: Storage | None = None
        self._offsets: dict[int, int] = {}
        self._nbytes = 0
        for number, (direction, low, end) in enumerate(script.ports):
            if direction is not Direction.IN_PLACE and 0 < end - low <= MAX_STAGED_BYTES:
                self._offsets[number] = round_up(self._nbytes - low, 256)
                self._nbytes = self._offsets[number] + end

    def __call__(self, queue: CudaQueue, *addresses: int) -> None:
        if not self._script.launches:
            return
        if self._staging is None:
            self._staging = queue.allocate(self._nbytes)
        queue.before_write(self._staging, is_scratch=True)
        used = list(addresses)
        for number, offset in self._offsets.items():
            used[number] = self._staging._address + offset
        key = (queue.faults.address, *used)
        graph = self._graphs.pop(key, None) or _Graph(self._script, queue, used)
        self._graphs[key] = graph
        if len(self._graphs) > MAX_GRAPHS:
            del self._graphs[next(iter(self._graphs))]
        self._copy(queue, Direction.IN, used, addresses)
        graph.launch(queue)
        self._copy(queue, Direction.OUT, addresses, used)

    def _copy(
        self, queue: CudaQueue, wanted: Direction, targets: Sequence[int], sources: Sequence[int]
    ) -> None:
        for number in self._offsets:
            direction, low, end = self._script.ports[number]
            if direction is wanted:
                ends = (targets[number] + low, sources[number] + low)
                check(cuda.cuMemcpyDtoDAsync(*ends, end - low, queue.handle), "capture: copying")
