"""Whatever stops a save, a whole checkpoint is there: the old one or the new."""

import errno
import json
import os
import shutil
import stat
import threading

import numpy as np
import pytest
from safetensors.numpy import load_file

from adapter._checkpoint import files, load, loading, save
from tests.checkpoint.support import contents_of, open_descriptors
from tests.support import run_python

INDEX = "model.safetensors.index.json"
CHANGES = ["open", "write", "fsync", "link", "replace", "unlink"]
BYSTANDERS = ["config.json", "model-v2-00001-of-00001.bin", "model.fp16.safetensors.txt"]
SIZES = {"file": None, "two shards": 16, "no index": 16}


def version(number):
    return {name: np.full(1, number) for name in "abc"}


def version_in(place):
    loaded = load(place)
    (number,) = {x.item() for x in loaded.values()}
    assert list(loaded) == list("abc")
    return number


def version_for_transformers(folder):
    shards = ["model.safetensors"]
    if not (folder / shards[0]).exists():
        shards = set(json.loads((folder / INDEX).read_text())["weight_map"].values())
    (number,) = {x.item() for shard in shards for x in load_file(folder / shard).values()}
    return number


def prepare(folder, kind):
    shutil.rmtree(folder, ignore_errors=True)
    save(version(1), f"{folder}/", max_shard_size=SIZES[kind])
    if kind == "no index":
        (folder / INDEX).unlink()
    for name in BYSTANDERS:
        (folder / name).write_text(name)


def watch(patch, after):
    """Call `after(name, arguments)` once each change to the disk is made."""

    def watched(name, real):
        def call(*arguments, **keywords):
            result = real(*arguments, **keywords)
            if name != "open" or arguments[1] & os.O_CREAT:
                after(name, arguments, result)
            return result

        return call

    for name in CHANGES:
        patch.setattr(os, name, watched(name, getattr(os, name)))


@pytest.fixture
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


TRANSITIONS = [(old, new) for old in SIZES for new in ("file", "two shards")]


@pytest.mark.filterwarnings("ignore:.*not the other checkpoint")
@pytest.mark.parametrize(("old", "new"), TRANSITIONS)
def test_a_kill_after_any_step(tmp_path, monkeypatch, no_waiting_for_the_disk, old, new):
    """A kill leaves the folder as it is at that moment, so each moment is copied and judged."""
    folder, moments = tmp_path / "model", []
    prepare(folder, old)
    with monkeypatch.context() as patch:
        watch(patch, lambda *step: moments.append(contents_of(folder)))
        save(version(2), folder, max_shard_size=SIZES[new])
    seen = []
    for number, moment in enumerate(moments):
        (copy := tmp_path / str(number)).mkdir()
        for name, data in moment.items():
            (copy / name).write_bytes(data)
        seen.append(version_in(copy))
        assert old == "no index" or version_for_transformers(copy) == seen[-1]
        assert all(moment[name] == name.encode() for name in BYSTANDERS)
        save(version(3), copy, max_shard_size=8)
        assert version_in(copy) == 3 and len(os.listdir(copy)) == len(BYSTANDERS) + 4
    assert seen == sorted(seen) and (seen[0], seen[-1]) == (1, 2)
    assert len(moments[-1]) == len(BYSTANDERS) + (1 if new == "file" else 3)


@pytest.mark.filterwarnings("ignore:.*(not the other checkpoint|old files remain)")
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "full"), KeyboardInterrupt()], ids=repr)
@pytest.mark.parametrize(
    ("old", "new", "unnamed_files"),
    [("file", "file", False), *((old, new, True) for old, new in TRANSITIONS)],
)
def test_an_error_at_any_step(
    tmp_path, monkeypatch, no_waiting_for_the_disk, old, new, unnamed_files, error
):
    if not unnamed_files:
        monkeypatch.delattr(os, "O_TMPFILE")
    folder, outcomes, descriptors = tmp_path / "model", [], open_descriptors()
    for failing in range(100):
        prepare(folder, old)
        before, steps, raised = contents_of(folder), [], False

        def step(name, arguments, result, steps=steps, failing=failing):
            steps.append(name)
            if len(steps) == failing + 1:
                if name == "open":
                    os.close(result)
                raise error

        with monkeypatch.context() as patch:
            watch(patch, step)
            try:
                save(version(2), folder, max_shard_size=SIZES[new])
            except type(error):
                raised = True
        outcomes.append(version_in(folder))
        if outcomes[-1] == 1:
            assert raised and contents_of(folder) == before
        assert not any(name.startswith(".") for name in os.listdir(folder))
        if len(steps) <= failing:
            break
    assert outcomes == sorted(outcomes) and (outcomes[0], outcomes[-1]) == (1, 2)
    assert open_descriptors() == descriptors


def test_a_real_kill_and_a_real_limit_on_file_size(tmp_path):
    script = """
import os, resource, signal, sys, numpy as np
from adapter import save
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
tensors = {"a": np.ones(1), "b": np.ones(1000)}
for size in (None, 8):
    try:
        save(tensors, sys.argv[1], max_shard_size=size)
    except OSError as error:
        print(error, flush=True)
os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
save({"a": np.ones(1)}, sys.argv[1])
"""
    path = tmp_path / "model.safetensors"
    save(version(1), path)
    done = run_python("-c", script, str(path), check=False)
    assert done.returncode == -9
    assert done.stdout == 2 * f"[Errno {errno.EFBIG}] save: File too large: '{path}'\n"
    assert version_in(path) == 1
    assert [name for name in os.listdir(tmp_path) if name[0] != "."] == [path.name]


@pytest.mark.parametrize(("old", "new"), TRANSITIONS)
def test_data_is_synced_before_the_commit_and_that_before_any_removal(
    tmp_path, monkeypatch, old, new
):
    prepare(folder := tmp_path / "model", old)
    unsynced, steps = set(), []

    def step(name, arguments, result):
        steps.append(name)
        if name in ("write", "fsync"):
            inode = os.fstat(arguments[0]).st_ino
            (unsynced.add if name == "write" else unsynced.discard)(inode)
            if inode == folder.stat().st_ino:
                unsynced.difference_update({"created", "committed"})
        elif name == "open":
            unsynced.add("created")
        elif name == "replace":
            assert not unsynced
            unsynced.add("committed")
        elif name == "unlink":
            assert "replace" in steps and not unsynced

    with monkeypatch.context() as patch:
        watch(patch, step)
        save(version(2), folder, max_shard_size=SIZES[new])
    assert "replace" in steps and not unsynced


def test_a_failed_first_save_leaves_no_folder(tmp_path, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space")

    monkeypatch.setattr(files, "_fill", full)
    with pytest.raises(OSError, match=r"save: No space: .*a/b"):
        save(version(1), tmp_path / "a" / "b", max_shard_size=8)
    assert os.listdir(tmp_path) == []


def test_short_writes_are_continued(tmp_path, monkeypatch):
    write = os.write
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", lambda descriptor, data: write(descriptor, data[:3]))
        save(version(5), tmp_path)
    assert version_for_transformers(tmp_path) == 5


@pytest.mark.parametrize(("old", "new"), TRANSITIONS)
def test_saving_over_the_files_that_the_tensors_lie_in(tmp_path, old, new):
    prepare(folder := tmp_path / "model", old)
    tensors = load(folder)
    save(tensors, folder, max_shard_size=SIZES[new])
    assert version_in(folder) == 1
    save(version(2), folder, max_shard_size=SIZES[new])
    assert [x.item() for x in tensors.values()] == [1, 1, 1]


def test_other_checkpoints_in_the_folder_stay(tmp_path):
    for name in ("model-20240101", "model.ema", "optimizer"):
        save(version(7), tmp_path / f"{name}.safetensors", max_shard_size=8)
    save(version(7), tmp_path / "extra.safetensors")
    save(version(1), tmp_path, max_shard_size=8)
    (tmp_path / INDEX).rename(tmp_path / "backup.safetensors.index.json")
    others = contents_of(tmp_path)
    for size in (8, 16, None):
        save(version(2), tmp_path, max_shard_size=size)
        assert version_in(tmp_path) == 2 and contents_of(tmp_path).items() > others.items()
    assert len(os.listdir(tmp_path)) == len(others) + 1


def test_an_index_that_lists_the_single_file(tmp_path):
    save(version(1), tmp_path)
    (tmp_path / "notes.txt").write_text("not a shard")
    listed = dict.fromkeys("abc", "model.safetensors") | {"d": "notes.txt"}
    (tmp_path / INDEX).write_text(json.dumps({"weight_map": listed}))
    save(version(2), tmp_path)
    assert version_in(tmp_path) == version_for_transformers(tmp_path) == 2
    assert (tmp_path / "notes.txt").exists()


@pytest.mark.parametrize("size", [None, 8])
def test_a_damaged_checkpoint_can_be_saved_over(tmp_path, size):
    save(version(1), tmp_path, max_shard_size=16)
    (tmp_path / INDEX).write_text("{")
    save(version(2), tmp_path, max_shard_size=size)
    assert version_in(tmp_path) == 2 and len(os.listdir(tmp_path)) == (4 if size else 1)


@pytest.mark.parametrize("size", [None, 8])
def test_links_into_a_cache_are_read_through_and_replaced(tmp_path, size):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    save(version(1), f"{snapshot}/", max_shard_size=size)
    blobs.mkdir()
    for number, name in enumerate(os.listdir(snapshot)):
        (snapshot / name).rename(blobs / str(number))
        (snapshot / name).symlink_to(f"../blobs/{number}")
    (tmp_path / "latest").symlink_to("snapshot")
    before = contents_of(blobs)
    assert version_in(tmp_path / "latest") == version_in(snapshot / "model.safetensors") == 1
    save(version(2), tmp_path / "latest", max_shard_size=size)
    assert version_in(snapshot) == 2 and contents_of(blobs) == before
    assert not any(path.is_symlink() for path in snapshot.iterdir())


@pytest.mark.parametrize(("old", "new"), [(None, None), (None, 8), (8, None), (8, 8)])
def test_permissions_follow_the_umask_and_then_the_old_files(tmp_path, old, new):
    def modes():
        return {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()}

    umask = os.umask(0o027)
    try:
        save(version(1), tmp_path, max_shard_size=old)
        assert modes() == {0o640}
        for path in tmp_path.iterdir():
            path.chmod(0o604)
        save(version(2), tmp_path, max_shard_size=new)
        assert modes() == {0o604}
    finally:
        os.umask(umask)


def test_a_load_that_saves_overtake_never_mixes_them(tmp_path, monkeypatch):
    save(version(1), tmp_path, max_shard_size=8)
    map_file, later = loading._map_file, [2, 3]

    def overtaken(path):
        tensors = map_file(path)
        while later:  # The second save uses the first one's file names again.
            save(version(later.pop(0)), tmp_path, max_shard_size=8)
        return tensors

    monkeypatch.setattr(loading, "_map_file", overtaken)
    assert version_in(tmp_path) == 3


def test_threads_that_save_into_one_folder_take_turns(tmp_path, no_waiting_for_the_disk):
    failures = []

    def work(number):
        try:
            for size in (8, None, 16, 8) * 5:
                save(version(number), tmp_path, max_shard_size=size)
        except Exception as error:
            failures.append(error)

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not failures and version_in(tmp_path) in range(4) and len(os.listdir(tmp_path)) == 4
