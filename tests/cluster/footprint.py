"""What running processes hold. Files, folders and threads may go while they are counted, which fails `Path.rglob`."""

import contextlib
import os
import re
from pathlib import Path

MIB = 2**20


def memory_of(pid, figure="VmRSS"):
    """In bytes. `VmRSS` is what is resident, `RssAnon` its private part, and `VmHWM` its peak."""
    return int(re.search(rf"^{figure}:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)[1]) << 10


def open_files(pid):
    """What each descriptor names: a path, or such as `socket:[7]`."""
    names = []
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            names.append(os.readlink(descriptor))
    return names


def files_under(folder):
    """The `os.stat` of each file, by its path, without those that go meanwhile."""
    found = {}
    for place, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                found[Path(place, name)] = Path(place, name).stat()
    return found


def thread_files(pid, name):
    """The text of a file in /proc for each of the process's threads, without those that end meanwhile."""
    texts = []
    for thread in os.listdir(f"/proc/{pid}/task"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            texts.append(Path(f"/proc/{pid}/task/{thread}/{name}").read_text())
    return texts
