"""What a process has open. It may close any of that while it is being listed."""

import os
from contextlib import suppress
from pathlib import Path


def open_files(pid="self"):
    """What each descriptor stands for: a path, or a name such as `anon_inode:[pidfd]`."""
    return list(_of_each(f"/proc/{pid}/fd", os.readlink))


def pidfds(pid="self"):
    return sum("pidfd" in name for name in open_files(pid) if not name.startswith("/"))


def watches(pid):
    """The kernel's line for each inotify watch."""
    infos = "".join(_of_each(f"/proc/{pid}/fdinfo", Path.read_text))
    return [line for line in infos.splitlines() if line.startswith("inotify wd:")]


def _of_each(directory, read):
    for entry in Path(directory).iterdir():
        with suppress(FileNotFoundError):
            yield read(entry)
