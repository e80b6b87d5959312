import numpy as np
import pytest
import torch

import adapter as ad
from adapter import load, load_state_dict, save
from tests.checkpoint.support import facts
from tests.support import LAYOUTS, assert_equal, put, randn


def fake(shape, dtype=ad.float32, device="cpu"):
    return ad.Tensor.fake(ad.FakeTensor(shape, dtype, device))


def test_fake_slots_are_bound_without_a_copy(tmp_path, device):
    values = {"weight": randn(3, 4), "empty": randn(0)}
    save(values, tmp_path)
    tensors = load(tmp_path, device)
    slots = {name: fake(x.shape, device=device) for name, x in values.items()}
    assert load_state_dict(slots, tensors) == ([], [])
    assert slots["weight"].data_ptr() == tensors["weight"].data_ptr()
    del tensors
    assert not any(slot.is_fake for slot in slots.values()) and facts(slots) == facts(values)


def test_a_slot_keeps_its_device(device):
    slots = {"there": fake(2, device=device), "here": fake(2), "real": put(torch.zeros(2), device)}
    values = {"there": randn(2), "here": randn(2, seed=1), "real": randn(2, seed=2)}
    load_state_dict(slots, values | {"here": put(values["here"], device)})
    assert [str(slot.device) for slot in slots.values()] == [device, "cpu", device]
    assert facts(slots) == facts(values)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_real_slot_is_overwritten_where_it_lies(layout):
    slot, values = put(torch.zeros(3, 4), "cpu", layout), randn(3, 4)
    view = slot[1]
    load_state_dict({"x": slot}, {"x": values})
    assert_equal(view.contiguous(), values[1])


def test_every_problem_is_reported_before_any_slot_changes():
    frozen = np.zeros(2, np.float32)
    frozen.flags.writeable = False
    slots = {name: fake(2) for name in ("good", "lost", "lost too", "shape", "dtype", "unreal")}
    slots |= {"real": ad.zeros(2), "frozen": frozen, "stretched": torch.zeros(1).expand(2)}
    tensors = dict.fromkeys(["good", "real", "frozen", "stretched", "spare"], torch.ones(2))
    tensors |= {"shape": torch.ones(1), "dtype": torch.ones(2).half(), "unreal": fake(2)}
    with pytest.raises(ValueError) as caught:
        load_state_dict(slots, tensors)
    assert str(caught.value).split("\n  ") == [
        "load_state_dict: the tensors do not fit, so no slot has changed",
        "missing from tensors: 'lost', 'lost too'",
        "extra, with no slot: 'spare'",
        "mismatched 'shape': the slot is float32[2], but the tensor is float32[1]",
        "mismatched 'dtype': the slot is float32[2], but the tensor is float16[2]",
        "mismatched 'unreal': the tensor is fake",
        "mismatched 'frozen': the slot is read-only",
        "mismatched 'stretched': the slot's elements may overlap (strides (0,))",
    ]
    assert slots["good"].is_fake and slots["real"].tolist() == [0, 0]


def test_not_strict_is_as_in_pytorch():
    tensors = {"weight": randn(2, 3), "spare": randn(1)}
    expected = torch.nn.Linear(3, 2).load_state_dict(tensors, strict=False)
    slots = {"weight": fake((2, 3)), "bias": fake(2)}
    assert load_state_dict(slots, tensors, strict=False)._asdict() == expected._asdict()
    assert [slot.is_fake for slot in slots.values()] == [False, True]
    with pytest.raises(ValueError, match="mismatched 'bias'"):
        load_state_dict(slots, {"bias": randn(3)}, strict=False)


@pytest.mark.parametrize("given", [["embed"], ["head"], ["embed", "head"]])
def test_any_name_fills_a_tied_slot(given):
    slot, values = fake((2, 3)), randn(2, 3)
    tensors = {name: put(values, "cpu", LAYOUTS[-len(name)]) for name in given}
    assert load_state_dict({"embed": slot, "head": slot}, tensors) == ([], [])
    assert_equal(slot.contiguous(), values)


def test_a_tied_slot_cannot_take_two_values_or_none():
    slots = dict.fromkeys(["embed", "head"], fake(2))
    with pytest.raises(ValueError, match="'embed', 'head': one slot, but different values"):
        load_state_dict(slots, {"embed": torch.ones(2), "head": torch.tensor([1.0, 2.0])})
    with pytest.raises(ValueError, match="missing from tensors: 'embed', 'head'"):
        load_state_dict(slots, {})
    assert slots["head"].is_fake


@pytest.mark.parametrize("keep_vars", [False, True])
def test_a_pytorch_model_with_tied_weights(keep_vars):
    model = torch.nn.Sequential(torch.nn.Embedding(3, 2), torch.nn.Linear(2, 3, bias=False))
    model[1].weight = model[0].weight
    load_state_dict(model.state_dict(keep_vars=keep_vars), {"0.weight": randn(3, 2)})
    assert torch.equal(model[1].weight, randn(3, 2))


def test_tensors_that_lie_in_the_slots_are_read_before_they_are_overwritten(device):
    memory = put(torch.arange(8.0), device)
    slots = {"a": memory[:2], "b": memory[2:4], "same": memory[6:], "c": fake(2, device=device)}
    tensors = {"a": memory[2:4], "b": memory[:2], "same": memory[6:], "c": memory[3:5]}
    load_state_dict(slots, tensors)
    assert memory.tolist() == [2, 3, 0, 1, 4, 5, 6, 7] and slots["c"].tolist() == [3, 4]


@pytest.mark.sim
@pytest.mark.parametrize("large_is_fake", [True, False])
def test_running_out_of_memory_changes_no_slot(large_is_fake):
    from tests import simulator

    large = fake(1 << 20, device="cuda") if large_is_fake else ad.empty(2 << 20, device="cuda")[::2]
    slots = {"host": fake(2), "small": fake(2, device="cuda"), "real": put(torch.zeros(2), "cuda")}
    tensors = dict.fromkeys(slots, torch.ones(2)) | {"large": torch.ones(1 << 20)}
    ad.synchronize()
    with simulator.memory_limit(1 << 20), pytest.raises(MemoryError):
        load_state_dict(slots | {"large": large}, tensors)
    assert slots["host"].is_fake and slots["small"].is_fake and slots["real"].tolist() == [0, 0]


def test_bad_arguments():
    with pytest.raises(TypeError, match="load_state_dict: slots must be a dict"):
        load_state_dict(torch.nn.Linear(1, 1), {})
    with pytest.raises(TypeError, match=r"load_state_dict: tensors\['x'\] must be a tensor"):
        load_state_dict({"x": fake(1)}, {"x": [1.0]})
