"""Replacing the checkpoint in a folder, so that at every moment a whole one is there.

The checkpoint "model.safetensors" is the file of that name if there is one, and otherwise the
shards that its index lists. So one rename or one unlink turns the old checkpoint into the new.
"""

from __future__ import annotations

import contextlib
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from . import files, index


class Shard(NamedTuple):
    sizes: Mapping[str, int]
    content: files.Content


def replace_checkpoint(path: str, shards: Sequence[Shard], always_index: bool) -> None:
    """`path` is where the checkpoint lies when it is one file."""
    folder, name = os.path.split(path)
    folder = folder or os.curdir
    with files.made(folder), files.locked(folder):
        _Replacement(folder, name).run(shards, always_index)


class _Replacement:
    def __init__(self, folder: str, name: str) -> None:
        self._folder, self._name, self._index = folder, name, name + index.INDEX
        self._stem = name.removesuffix(index.SUFFIX)
        self._old_file = files.existing(self._path(self._name))
        self._old_index = files.existing(self._path(self._index))
        self._old_shards = index.listed_shards(self._path(self._index))
        # The new files get the permissions of the old weights.
        paths = map(self._path, sorted(self._old_shards or self._named_as_shards()))
        shards = (os.stat(path) for path in paths if os.path.isfile(path))
        self._like = self._old_file or next(shards, self._old_index)

    def _path(self, name: str) -> str:
        return os.path.join(self._folder, name)

    def run(self, shards: Sequence[Shard], always_index: bool) -> None:
        self._discard_pending()
        # A file that the old index lists cannot be replaced while that index counts.
        if len(shards) > 1 or always_index or self._name in self._old_shards:
            self._commit_shards(shards)
            stale = []
        else:
            files.replace(self._path(self._name), shards[0].content, self._like)
            stale = [self._index]
        try:
            self._remove(stale)
            self._remove_unlisted(self._old_shards | self._named_as_shards())
        except OSError as error:
            message = f"save: the checkpoint is saved, but old files remain: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    def _commit_shards(self, shards: Sequence[Shard]) -> None:
        named = dict(zip(self._free_names(len(shards)), shards, strict=True))
        shard_of = {tensor: name for name, shard in named.items() for tensor in shard.sizes}
        text = index.build(shard_of, sum(sum(shard.sizes.values()) for shard in shards))
        final = self._path(self._index)
        pending = files.pending_path(final)
        try:
            # The index comes first, under a name that tells readers and the next save which
            # shards are unfinished.
            files.create(pending, [text], self._old_index or self._like)
            files.sync_folder(self._folder)
            for name, shard in named.items():
                if shard.sizes:
                    files.create(self._path(name), shard.content, self._like)
            files.sync_folder(self._folder)
            os.replace(pending, final)
            files.sync_folder(self._folder)
            self._remove([self._name])
        except BaseException:
            # The folder says how far it got: an interrupt can come just after any step.
            with contextlib.suppress(OSError):
                still_one_file = not self._old_index and os.path.exists(self._path(self._name))
                if still_one_file and os.path.exists(final):
                    os.replace(final, pending)
                self._discard_pending()
            raise

    def _free_names(self, count: int) -> list[str]:
        """The customary names if they are free, and otherwise those with a random mark."""
        taken, stem = self._old_shards.union(os.listdir(self._folder)), self._stem
        while True:
            names = [index.shard_name(stem, number + 1, count) for number in range(count)]
            if taken.isdisjoint(names):
                return names
            stem = f"{self._stem}.save-{os.urandom(4).hex()}"

    def _named_as_shards(self) -> set[str]:
        """Ours by their names, even if a kill has cost them their index."""
        own_stem = re.compile(re.escape(self._stem) + r"(\.save-[0-9a-f]{8})?")
        matches = map(index.SHARD_NAME.fullmatch, os.listdir(self._folder))
        return {match[0] for match in matches if match and own_stem.fullmatch(match["stem"])}

    def _discard_pending(self) -> None:
        """Remove what an unfinished save of this checkpoint has written."""
        for name in os.listdir(self._folder):
            intended = files.intended_name(name)
            if intended == self._index:
                unfinished = index.listed_shards(self._path(name))
                self._remove_unlisted(unfinished & self._named_as_shards())
            if intended in (self._name, self._index):
                self._remove([name])

    def _remove_unlisted(self, shards: set[str]) -> None:
        """Remove those that lie in the folder itself, unless an index there needs them."""
        names = os.listdir(self._folder)
        unlisted = {name for name in shards.intersection(names) if name.endswith(index.SUFFIX)}
        for name in names:
            if unlisted and name.endswith(index.INDEX):
                unlisted -= index.listed_shards(self._path(name))
        self._remove(sorted(unlisted))

    def _remove(self, names: Sequence[str]) -> None:
        present = [path for path in map(self._path, names) if os.path.lexists(path)]
        for path in present:
            os.unlink(path)
        if present:
            files.sync_folder(self._folder)
