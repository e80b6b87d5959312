"""Planted faults in kernels: each must be reported, by kind and on its own line."""

import numpy as np
import pytest
from cuda.bindings import driver

from tests import simulator
from tests.simulator import arrays
from tests.simulator.testing import launch, line_of

pytestmark = pytest.mark.sim

PLANTED = {
    "load past the end": (1, "out of bounds: read of 4 bytes at offset 256 of a 256-byte alloc"),
    "store past the end": (2, "out of bounds: write of 4 bytes at offset 256"),
    "load before the start": (3, "out of bounds: 4 bytes at offset -4"),
    "overrun by a struct argument": (4, "out of bounds: read"),
    "misaligned vector load": (5, "misaligned access"),
    "misaligned vector store": (6, "misaligned access"),
    "static shared overrun": (7, "out of bounds: write of 4 bytes at offset 256 of a 256-byte sha"),
    "dynamic shared overrun": (8, "out of bounds: write of 4 bytes at offset 256"),
    "uninitialised global": (9, "uninitialised memory"),
    "uninitialised shared": (10, "uninitialised memory"),
    "missing barrier after a write": (11, "race: read"),
    "warp barrier between warps": (12, "race: read"),
    "missing barrier after a read": (13, "race: write"),
    "plain sum for an atomic": (14, "race: read"),
    "barrier after an exit": (15, "divergent barrier: thread 32 has exited"),
    "barrier helper in two branches": (16, "divergent barrier: thread 32 waits at"),
    "shuffle in a branch": (17, "divergent warp instruction: thread 0 has exited"),
    "shuffle from outside the mask": (18, "divergent warp instruction: lane 20"),
    "signed overflow": (19, "signed overflow in a multiplication"),
    "division by zero": (20, "integer division by zero"),
    "missing copy wait": (21, "missing wait for an asynchronous copy"),
    "barrier before the copy wait": (22, "race: read"),
    "misaligned copy": (23, "misaligned access"),
    "copy into global memory": (24, "wrong address space"),
    "copy past the end": (25, "out of bounds"),
    "misaligned matrix row": (26, "misaligned access"),
    "local array overrun": (27, "out of bounds: index 4"),
    "missing barrier after atomics": (28, "race: read"),
    "vector of which a part is unwritten": (29, "uninitialised memory: read of 16 bytes"),
    "two blocks write one element": (30, "race: write"),
    "shared memory of the block before": (31, "uninitialised memory"),
}


def launch_planted(which):
    stream = arrays.Stream()
    source, target = (arrays.array(np.ones(64, np.float32), stream) for _ in range(2))
    unwritten = arrays.empty((64,), np.float32, stream)
    stream.submit(driver.cuMemsetD8Async, unwritten.pointer, 0, 4)
    geometry = {"grid": (2, 1, 1), "block": (64, 1, 1), "shared": 256}
    launch("planted", stream, which, source, target, unwritten, **geometry)
    return stream


@pytest.mark.parametrize(("which", "kind"), PLANTED.values(), ids=PLANTED)
def test_planted_fault_is_named_with_its_line(which, kind):
    launch_planted(which)
    fault = simulator.take_fault()
    assert fault.startswith(kind)
    assert line_of("planted", f"fault {which}:") + "\n" in fault


def test_the_same_kernel_is_clean_without_a_planted_fault():
    launch_planted(0)
    assert simulator.take_fault() is None


def test_fault_names_the_kernel_and_both_threads_of_a_race():
    launch_planted(30)
    first, _, second, kernel = simulator.take_fault().splitlines()
    assert first.endswith("the write by block (0, 0, 0), thread (0, 0, 0)")
    assert second == "  by block (1, 0, 0), thread (0, 0, 0)"
    assert kernel.startswith("  in kernel planted on stream")


def test_fault_fails_every_synchronisation_until_it_is_taken():
    stream = launch_planted(2)
    for _ in range(2):
        with pytest.raises(arrays.DriverError, match="ILLEGAL_ADDRESS"):
            stream.synchronize()
    assert "thread (63, 0, 0)" in simulator.take_fault()
    stream.synchronize()
    assert simulator.take_fault() is None
