"""Runs the scenarios in worlds of several sizes, and leaves each rank's failures in a folder.

Importing PyTorch costs more than all of them, so the ranks are forked from one process.
"""

import contextlib
import datetime
import io
import json
import os
import runpy
import signal
import socket
import sys
import traceback
from pathlib import Path

import pytest
import torch
import torch.distributed as library

import adapter as ad
from interop import distributed
from tests.interop.distributed_scenarios import SCENARIOS
from tests.support import ROOT

EXAMPLE = str(ROOT / "examples/tensor_parallel.py")
TIMEOUT = datetime.timedelta(seconds=60)
SHORT_TIMEOUT = datetime.timedelta(seconds=1)


def a_silent_rank_times_out(world, device):
    process_group = library.new_group(backend="gloo")
    process_group.set_timeout(SHORT_TIMEOUT)
    if world.rank:
        with pytest.raises(RuntimeError, match=r"all_gather: rank \d could not reach the others"):
            distributed.Group(process_group).all_gather(ad.empty(3, device=device))
    world.all_gather(ad.empty(3, device=device))


def a_rank_dies(world, device):
    x = world.all_gather(ad.empty(3, device=device))
    library.group.WORLD.set_timeout(SHORT_TIMEOUT)
    if world.rank == world.size - 1:  # The ranks have agreed on the call by then.
        library.all_reduce = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(RuntimeError, match=r"all_reduce: rank \d could not reach the others"):
        world.all_reduce(x)
    with pytest.raises(RuntimeError, match=r"broadcast: .* an earlier all_reduce failed"):
        world.broadcast(x)


LOSSES = {function.__name__: function for function in (a_silent_rank_times_out, a_rank_dies)}


def run_scenarios(folder, backend, device, size, rank):
    name = f"{backend}-{size}"
    store = library.FileStore(str(folder / f"{name}.store"), size)
    library.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=TIMEOUT)
    world, outcomes = distributed.Group(), {}
    for title, scenario in (SCENARIOS | LOSSES if size > 1 else SCENARIOS).items():
        try:
            scenario(world, device)
            outcomes[title] = "passed"
        except (Exception, pytest.fail.Exception):
            outcomes[title] = traceback.format_exc()
        (folder / f"{name}-{rank}.json").write_text(json.dumps(outcomes))
    if size == 1:
        world.close()


def serve_store(listener):
    """Left to itself, PyTorch's store would listen on every interface."""
    address = listener.getsockname()
    options = {"is_master": True, "multi_tenant": True, "master_listen_fd": listener.detach()}
    return library.TCPStore(*address, **options)


def loopback():
    return socket.create_server(("127.0.0.1", 0))


def run_example(folder, listener, size, rank):
    """With the environment that torchrun gives it."""
    port = listener.getsockname()[1]
    _store = None if rank else serve_store(listener)
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), WORLD_SIZE=str(size))
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), TORCHELASTIC_USE_AGENT_STORE="True")
    with contextlib.redirect_stdout(io.StringIO()) as output:
        runpy.run_path(EXAMPLE, run_name="__main__")
    (folder / f"example-{rank}.txt").write_text(output.getvalue())


def fork(function, *arguments, size):
    children = []
    for rank in range(size):
        if child := os.fork():
            children.append(child)
            continue
        try:
            function(*arguments, size, rank)
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    return children


def wait(children):
    for child in children:
        os.waitpid(child, 0)


def torchrun():
    from torch.distributed import run

    store = serve_store(loopback())  # torchrun finds it by its port.
    addresses = [f"--{role}-addr=127.0.0.1" for role in ("master", "local")]
    run.main([*addresses, f"--master-port={store.port}", "--nproc-per-node=2", EXAMPLE])


def main(folder, device):
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    torch.set_num_threads(1)
    if device == "cpu":
        run_scenarios(folder, "gloo", device, 1, 0)  # The others inherit the kernels it compiles.
        for size in (2, 4):
            wait(fork(run_scenarios, folder, "gloo", device, size=size))
        wait(fork(run_example, folder, loopback(), size=2))
    else:  # NCCL refuses two ranks on one GPU.
        children = fork(run_scenarios, folder, "cpu:gloo,cuda:nccl", device, size=1)
        children += fork(run_scenarios, folder, "gloo", device, size=2)
        wait(children + fork(run_example, folder, loopback(), size=1))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
