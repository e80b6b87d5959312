"""The tuning file of one device and its library versions. See docs/contractions/tuning.md."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..._core import disk_cache

_FORMAT, _VERSION = "adapter-tuning", 1
_FOLDER = "tuning"
_MAX_BYTES = 64 << 20


class Table:
    """The winning route's name for each problem."""

    def __init__(self, machine: Mapping[str, str]) -> None:
        self._machine = dict(machine)
        name = disk_cache.digest(json.dumps(self._machine, sort_keys=True))[:24]
        self.path = disk_cache.cache_root() / _FOLDER / f"{name}.json"
        self._choices: dict[str, str] = {}
        self._last_read: tuple[int, int, int] | None = None
        self._may_replace = True

    def get(self, problem: str) -> str | None:
        if problem not in self._choices:
            self._read()  # Another process may have timed it since.
        return self._choices.get(problem)

    def put(self, problem: str, winner: str) -> None:
        with _locked(self.path.with_suffix(".lock")):
            self._read()
            self._choices[problem] = winner
            if self._may_replace:
                content = {"format": _FORMAT, "version": _VERSION, "machine": self._machine}
                text = json.dumps({**content, "choices": self._choices}, indent=1, sort_keys=True)
                disk_cache.write_file(_FOLDER, self.path.name, text.encode())

    def _read(self) -> None:
        try:
            with open(self.path, "rb") as file:
                status = os.fstat(file.fileno())
                stamp = (status.st_ino, status.st_mtime_ns, status.st_size)
                if stamp == self._last_read:
                    return
                self._last_read, self._may_replace = stamp, True
                self._choices |= self._parse(file.read(_MAX_BYTES))
        except (FileNotFoundError, NotADirectoryError):
            pass
        except (OSError, ValueError, RecursionError) as error:
            message = f"the tuning file {self.path} is ignored: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    def _parse(self, text: bytes) -> dict[str, str]:
        try:
            content = json.loads(text)
        except ValueError:
            raise ValueError("it is damaged, and is no JSON") from None
        if not isinstance(content, dict) or content.get("format") != _FORMAT:
            raise ValueError("it is in another format")
        if content.get("version") != _VERSION:
            self._may_replace = False  # A later release still wants it.
            raise ValueError(f"it has version {content.get('version')}, and not {_VERSION}")
        if content.get("machine") != self._machine:
            raise ValueError("it was made with another device or other library versions")
        choices = content.get("choices")
        if not isinstance(choices, dict) or not all(isinstance(x, str) for x in choices.values()):
            raise ValueError("it is damaged, and has no table of choices")
        return choices


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Keeps two processes from losing each other's entries. Without it, that is all they lose."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            for folder in (path.parent.parent, path.parent):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context(open(path, "a")), fcntl.LOCK_EX)
        yield
