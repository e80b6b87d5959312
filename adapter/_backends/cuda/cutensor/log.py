"""Passes cuTENSOR's log on to `logging`. The bindings offer no callback, so a file lies between.

The file has no name, and a pipe would not do: a full one would block the library.
"""

from __future__ import annotations

import logging
import os
import re
import tempfile
import threading
from typing import Any

_LOGGER = logging.getLogger("adapter.cutensor")
# A line's last two fields are its kind and its function. The time and the process come before.
_LINE = re.compile(r"(?:\[[^]]*\])+\[(\w+)\]\[(\w+)\] (.*)")
_LEVELS = {"error": logging.ERROR, "trace": logging.INFO, "hint": logging.INFO}
_MAX_FILE_BYTES = 1 << 20
_lock = threading.Lock()


class _File:
    def __init__(self, ct: Any) -> None:
        self.ct = ct
        self.unfinished = b""
        descriptor, path = tempfile.mkstemp(suffix=".cutensor.log")
        self.reader = os.fdopen(descriptor, "rb", buffering=0)
        try:
            ct.logger_open_file(path)
        except BaseException:
            self.reader.close()
            raise
        finally:
            os.unlink(path)

    def new_lines(self) -> list[bytes]:
        *lines, self.unfinished = (self.unfinished + self.reader.read()).split(b"\n")
        return lines


_file: _File | None = None
is_on = False


def set_level(ct: Any, level: int) -> None:
    global _file, is_on
    drain()
    with _lock:
        if level and _file is None:
            _file = _File(ct)
        ct.logger_set_level(level)
        is_on = level > 0


def drain() -> list[str]:
    """Log what the library has written since the last call, and return the errors among it."""
    global _file
    if not is_on:
        return []
    with _lock:
        assert _file is not None
        lines = _file.new_lines()
        if _file.reader.tell() > _MAX_FILE_BYTES:
            full, _file = _file, _File(_file.ct)
            lines += full.new_lines()
            full.reader.close()
    errors = []
    for line in filter(None, lines):
        text = line.decode(errors="replace")
        parsed = _LINE.fullmatch(text)
        kind, message = (parsed[1].lower(), f"{parsed[2]}: {parsed[3]}") if parsed else ("", text)
        _LOGGER.log(_LEVELS.get(kind, logging.DEBUG), "%s", message)
        if kind == "error":
            errors.append(message)
    return errors
