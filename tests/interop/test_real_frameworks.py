"""The real PyTorch and CuPy, kept busy on side streams. Only a GPU can run these."""

import pytest
import torch

import adapter as ad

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
