"""Several processes that share a layer or a contraction. PyTorch moves the bytes.

Start each with `torchrun`, and call `init`. docs/drop-in/distributed.md is the manual.
"""

from __future__ import annotations

import datetime as _datetime
import os as _os

from adapter._core.errors import named_errors as _named_errors
from adapter.ops import _options

from .._convert import _framework
from ._group import Group

__all__ = ["Group", "init"]


def init(device: str | None = None, *, timeout: float = 300.0, check: bool = True) -> Group:
    """Join the processes that `torchrun` has started, and return the `Group` of all of them.

    `device` is `"cpu"`, for gloo, or `"cuda"`, for NCCL with one GPU a process. The default is
    `"cuda"` where PyTorch can use it. A rank waits `timeout` seconds for the others, here and in
    every later call.
    """
    torch = _framework("torch", "init")
    has_nccl = torch.cuda.is_available() and torch.distributed.is_nccl_available()
    with _named_errors("init"):
        wait = _datetime.timedelta(seconds=_options.as_positive("timeout", timeout))
        if device is None:
            device = "cuda" if has_nccl else "cpu"
        _options.as_choice("device", device, ("cpu", "cuda"))
    if torch.distributed.is_initialized():
        raise RuntimeError("init: torch.distributed has been started already; use Group()")
    if "RANK" not in _os.environ:
        raise RuntimeError("init: RANK is not set; start the program with torchrun")
    if device == "cuda":
        index, count = int(_os.environ.get("LOCAL_RANK", 0)), torch.cuda.device_count() * has_nccl
        if index >= count:
            raise RuntimeError(
                f"init: this process needs cuda:{index}, but PyTorch can use NCCL on {count} GPUs"
            )
        torch.cuda.set_device(index)
    # Sizes and errors go between the hosts, so that comparing them never waits for a GPU.
    backend = "cpu:gloo,cuda:nccl" if device == "cuda" else "gloo"
    torch.distributed.init_process_group(backend, timeout=wait)
    return Group(check=check)
