"""The suite `ops`. tests/interop/test_cli.py runs it with --quick."""

import pytest
import torch

import adapter as ad
from interop._bench import BenchError, Options, ops
from interop._bench.ops_cases import FAMILIES, Case, Operand

CASES = [(family, case) for family, cases in FAMILIES.items() for case in cases]
ON_CPU = Options(ad.Device("cpu"), "", quick=True)


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:.*quantize.* deprecated")
@pytest.mark.parametrize(("family", "case"), CASES, ids=[case.name for _, case in CASES])
def test_each_case_agrees_with_pytorch_and_grows(family, case):
    calls = [ops.prepare(family, case, torch.float32, size, ON_CPU)["adapter"] for size in (1, 4)]
    small, large = (ops._memory(call, ON_CPU) for call in calls)
    assert large <= 4.6 * small + 4096


@pytest.mark.parametrize(
    ("family", "ours", "theirs"),
    [
        ("movement", lambda x: x, lambda x: x * 1.001),
        ("movement", lambda x: x[:1], lambda x: x[:1].expand(64, 64)),
        ("movement", lambda x: ad.from_dlpack(torch.arange(3)), lambda x: torch.arange(3) + 1),
        ("random", lambda x: x, lambda x: x * 2),
        ("random", lambda x: x, lambda x: x + 1),
    ],
)
def test_a_wrong_result_is_not_timed(family, ours, theirs):
    case = Case("wrong", [Operand((64, 64))], ours, theirs)
    with pytest.raises(BenchError, match=r"wrong float32 .* not timed"):
        ops.prepare(family, case, torch.float32, 1, ON_CPU)


def test_the_memory_of_a_call_is_seen(device):
    options = ON_CPU._replace(device=ad.Device(device))
    ad.empty(1 << 18, device=device)
    needed = ops._memory(lambda: ad.empty(1 << 18, device=device), options)
    assert needed == pytest.approx(1 << 20, rel=0.01)
