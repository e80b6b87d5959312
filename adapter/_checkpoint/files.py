"""Durable writes: a file that appears whole or not at all, and a lock on its folder."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import re
import stat
from collections.abc import Iterable, Iterator

Content = Iterable[bytes | memoryview]
_PENDING = re.compile(r"\.(.*)\.[0-9a-f]{12}\.pending")
_LONGEST_PENDING_STEM = 230  # A name has up to 255 bytes.


def pending_path(path: str) -> str:
    """A fresh, hidden name beside `path`, for a file that is to become it."""
    folder, name = os.path.split(path)
    stem = os.fsencode(name)[:_LONGEST_PENDING_STEM].decode(errors="ignore")
    return os.path.join(folder or os.curdir, f".{stem}.{os.urandom(6).hex()}.pending")


def intended_name(name: str) -> str:
    """What a pending file is to become. Empty for any other file."""
    match = _PENDING.fullmatch(name)
    return match[1] if match else ""


def existing(path: str) -> os.stat_result | None:
    """The file that a save would replace. For a link, the file that it points to."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(status.st_mode):
        raise ValueError(f"{path} exists, and is not a regular file")
    return status


def create(path: str, content: Content, like: os.stat_result | None) -> None:
    """Write a file that must not exist yet. After an error the caller removes it."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, _first_mode(like))
    try:
        _fill(descriptor, content, like)
    finally:
        os.close(descriptor)


def replace(path: str, content: Content, like: os.stat_result | None) -> None:
    """Put a new file at `path` in one step. Mappings of the old one keep its contents.

    A link is replaced, not followed: what it points to may be shared, as a cache's blobs are.
    """
    pending = pending_path(path)
    try:
        if not _create_unseen(pending, content, like):
            create(pending, content, like)
        os.replace(pending, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(pending)
        raise
    sync_folder(os.path.dirname(pending))


def _create_unseen(path: str, content: Content, like: os.stat_result | None) -> bool:
    """Write a file that is named only when complete, so that even a kill leaves nothing behind.

    False, with `content` unread, where the system has no such files.
    """
    with contextlib.ExitStack() as stack:
        try:
            flags = os.O_WRONLY | os.O_TMPFILE
            descriptor = os.open(os.path.dirname(path), flags, _first_mode(like))
            stack.callback(os.close, descriptor)
            open_files = os.open("/proc/self/fd", os.O_RDONLY)
            stack.callback(os.close, open_files)
        except (OSError, AttributeError):
            return False
        _fill(descriptor, content, like)
        os.link(str(descriptor), path, src_dir_fd=open_files, follow_symlinks=True)
    return True


def _first_mode(like: os.stat_result | None) -> int:
    return 0o666 if like is None else like.st_mode & 0o777


def _fill(descriptor: int, content: Content, like: os.stat_result | None) -> None:
    if like is not None:
        # Only root may give a file away, and some file systems have neither owners nor modes.
        for owner, group in ((-1, like.st_gid), (like.st_uid, -1)):
            with contextlib.suppress(OSError):
                os.fchown(descriptor, owner, group)
        with contextlib.suppress(OSError):
            os.fchmod(descriptor, _first_mode(like))
    for piece in content:
        rest = memoryview(piece)
        while rest:
            rest = rest[os.write(descriptor, rest) :]
    os.fsync(descriptor)


def sync_folder(folder: str) -> None:
    """Make the names in a folder durable, where it can be read and its file system can."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOTSUP):
            raise


@contextlib.contextmanager
def made(folder: str) -> Iterator[None]:
    """Make a folder and its parents. After an error, those that are new and empty go again."""
    new, path = [], os.path.abspath(folder)
    while not os.path.lexists(path):
        new.append(path)
        path = os.path.dirname(path)
    try:
        os.makedirs(folder, exist_ok=True)
        for path in new:
            sync_folder(os.path.dirname(path))
        yield
    except BaseException:
        for path in new:
            with contextlib.suppress(OSError):
                os.rmdir(path)
        raise


@contextlib.contextmanager
def locked(folder: str) -> Iterator[None]:
    """Take turns with other saves into a folder, where its file system has locks."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        # Closing alone would leave the lock with any child that was forked meanwhile.
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)
