"""Checkpoints on other streams, under tracing and under capture."""

import pytest
import torch
from safetensors.torch import load_file

import adapter as ad
from adapter import load, load_state_dict, save
from tests.checkpoint.support import contents_of, facts
from tests.support import put, randn


@pytest.mark.parametrize("scope", ["stream", "tracing"])
def test_work_that_has_not_run_yet(tmp_path, device, scope):
    values, path = randn(64, 33), tmp_path / "x.safetensors"
    x, real, foreign = put(values, device), put(values, device), torch.zeros(64, 33)
    fake = ad.Tensor.fake(x)
    with ad.tracing() if scope == "tracing" else ad.placement(ad.Stream.create(device)):
        double = x + x
        save({"double": double}, path)
        slots = {"x": x, "real": real, "fake": fake, "foreign": foreign}
        loaded = load(path, device)["double"]
        load_state_dict(slots, {"x": loaded, "real": x, "fake": x + double, "foreign": loaded})
        assert torch.equal(foreign, values * 2)
    assert facts(load_file(path)) == facts({"double": values * 2})
    expected = {"x": values * 2, "real": values, "fake": values * 3, "foreign": values * 2}
    assert facts(slots) == facts(expected)


def test_the_result_of_a_failed_op_is_not_saved(tmp_path, device):
    save({"x": torch.ones(1)}, tmp_path)
    before = contents_of(tmp_path)
    ids, table = put(torch.tensor([5]), device), put(randn(2, 4), device)
    with ad.placement(ad.Stream.create(device)):
        rows = ad.ops.embedding(ids, table)
        with pytest.raises(IndexError, match="holds 5"):
            save({"x": rows}, tmp_path)
    assert contents_of(tmp_path) == before


def test_none_can_be_captured(tmp_path):
    calls = {
        "save": lambda x: save({"x": x}, tmp_path),
        "load": lambda x: load(tmp_path),
        "load_state_dict": lambda x: load_state_dict({"x": ad.Tensor.fake(x)}, {"x": x}),
    }
    for name, call in calls.items():
        with pytest.raises(RuntimeError, match=rf"\b{name}\b"):
            ad.capture(call)(ad.ones(1))
    assert contents_of(tmp_path) == {}
