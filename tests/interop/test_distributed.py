"""interop.distributed. The scenarios run in processes of their own, once for the whole file."""

import json
import re

import numpy as np
import pytest
import torch

import adapter as ad
from interop import distributed
from interop.distributed._wire import as_our_own_work
from tests.interop.distributed_launch import LOSSES
from tests.interop.distributed_scenarios import SCENARIOS
from tests.support import run_python

WORLDS = [
    *(pytest.param("gloo", size, marks=pytest.mark.cpu) for size in (1, 2, 4)),
    pytest.param("gloo", 2, marks=pytest.mark.cuda, id="gloo-2-on-a-gpu"),
    pytest.param("cpu:gloo,cuda:nccl", 1, marks=pytest.mark.cuda, id="nccl-1"),
]


@pytest.fixture(scope="module")
def launch(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    device = "cpu" if request.config.getoption("device") == "cpu" else "cuda:0"
    print(run_python("-m", "tests.interop.distributed_launch", folder, device).stderr)
    return folder


def outcomes(launch, backend, size, ranks, scenario):
    files = [launch / f"{backend}-{size}-{rank}.json" for rank in range(ranks)]
    return [json.loads(file.read_text()).get(scenario, "never ended") for file in files]


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.parametrize(("backend", "size"), WORLDS)
def test_scenario(launch, backend, size, scenario):
    for outcome in outcomes(launch, backend, size, size, scenario):
        assert outcome == "passed", outcome


@pytest.mark.parametrize("scenario", LOSSES)
@pytest.mark.parametrize(("backend", "size"), WORLDS[1:4])
def test_the_others_get_an_error(launch, backend, size, scenario):
    for outcome in outcomes(launch, backend, size, size - (scenario == "a_rank_dies"), scenario):
        assert outcome == "passed", outcome


def check_example(output, features):
    lines = sorted(re.findall(r"rank (\d).* holds (\d+) features.* by (\d\.\de[-+]\d+)", output))
    assert [int(held) for _, held, _ in lines] == features
    assert all(float(error) < 1e-5 for _, _, error in lines)


@pytest.mark.parametrize(
    "features",
    [pytest.param([51, 50], marks=pytest.mark.cpu), pytest.param([101], marks=pytest.mark.cuda)],
)
def test_the_example(launch, features):
    check_example("".join(file.read_text() for file in launch.glob("example-*")), features)


@pytest.mark.full
def test_the_example_under_torchrun():
    script = "from tests.interop.distributed_launch import torchrun; torchrun()"
    done = run_python("-c", script, GLOO_SOCKET_IFNAME="lo", CUDA_VISIBLE_DEVICES="")
    check_example(done.stdout, [51, 50])


def test_starting_wrongly(monkeypatch):
    monkeypatch.delenv("RANK", raising=False)
    with pytest.raises(RuntimeError, match="start the program with torchrun"):
        distributed.init()
    with pytest.raises(RuntimeError, match=r"call init\(\)"):
        distributed.Group()
    with pytest.raises(ValueError, match="init: timeout must be positive"):
        distributed.init(timeout=0)
    with pytest.raises(ValueError, match="init: device must be 'cpu' or 'cuda'"):
        distributed.init("cuda:1")
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("LOCAL_RANK", "99")
    with pytest.raises(RuntimeError, match="needs cuda:99"):
        distributed.init("cuda")


@pytest.mark.gpu
def test_a_library_s_copy_is_ordered_as_an_op_is():
    """The simulator runs each stream as late as it may, so a missing wait gives a stale value."""
    from cuda.bindings import driver

    before, during, after = (ad.Stream.create("cuda") for _ in range(3))
    with ad.placement(before):
        source, target = (ad.from_numpy(np.full(4, n, np.float32)).to("cuda") for n in (1, 9))
        source, old = source + source, target + target
    with ad.placement(during), as_our_own_work("copy", [source], [target]) as stream:
        driver.cuMemcpyDtoDAsync(target.data_ptr(), source.data_ptr(), 16, stream)
    with ad.placement(after):
        assert (target + target).tolist() == [4] * 4
        assert old.tolist() == [18] * 4


@pytest.mark.cuda
@pytest.mark.parametrize("backend", ["cpu:gloo,cuda:nccl", "nccl", "gloo"])
def test_collectives_between_busy_streams(backend, tmp_path, monkeypatch):
    for library in ("GLOO", "NCCL"):
        monkeypatch.setenv(f"{library}_SOCKET_IFNAME", "lo")
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group(backend, store=store, rank=0, world_size=1)
    world, theirs = distributed.Group(), [torch.cuda.Stream() for _ in range(2)]
    first, second = map(ad.Stream.from_external, theirs)
    try:
        for value in (1.0, 2.0, 3.0):  # The first turn compiles, and gives the streams time.
            for call in (world.all_gather, lambda x: world.all_to_all(x)[0], world.all_reduce):
                for delay, stream in enumerate(theirs, 1):
                    with torch.cuda.stream(stream):
                        torch.cuda._sleep(delay * 30_000_000)
                with ad.placement(first):
                    x = ad.full((1 << 20,), value, device="cuda")
                with ad.placement(second):
                    y = call(x)
                assert (y + y).to("cpu").numpy().min() == 2 * value
    finally:
        world.close()
