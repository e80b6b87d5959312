"""PyTorch as the peer."""

from __future__ import annotations

import torch

import adapter as ad


def peer_device(device: ad.Device) -> str | None:
    """Where PyTorch can run beside us, if anywhere."""
    return str(device) if device.type == "cpu" or torch.cuda.is_available() else None


def wait_for_both(device: ad.Device) -> None:
    ad.synchronize()
    if device.type == "cuda" and torch.cuda.is_available():
        torch.cuda.synchronize(str(device))
