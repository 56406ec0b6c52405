"""The cores and memory that this process may use, inside a container or a Slurm job too.

Such limits are set on Linux control groups, which neither `os.cpu_count` nor psutil sees.
"""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_MEMBERSHIPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    shares = [cores or 1]
    for group in _groups("cpu"):
        match _words(group, "cpu.max") or _words(group, "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period] if quota.isdigit():
                shares.append(math.ceil(int(quota) / int(period)))
    return min(shares)


def total_memory() -> int:
    return min([psutil.virtual_memory().total, *(limit for limit, _ in _memory_limits())])


def available_memory() -> int:
    rooms = (max(limit - used, 0) for limit, used in _memory_limits())
    return min([psutil.virtual_memory().available, *rooms])


def _memory_limits() -> Iterator[tuple[int, int]]:
    """Each limit, with the bytes that count against it. Cached files give way, and so do not."""
    for group in _groups("memory"):
        match _words(group, "memory.max") or _words(group, "memory.limit_in_bytes"):
            case [limit] if limit.isdigit():
                words = _words(group, "memory.stat")
                stat = dict(zip(words[::2], words[1::2], strict=True))
                kept = ("anon", "shmem") if "anon" in stat else ("total_rss", "total_shmem")
                yield int(limit), sum(int(stat.get(name, 0)) for name in kept)


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of all above it, in version 1 and in version 2."""
    for line in _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root, group = _GROUPS / controller if controllers else _GROUPS, Path(name.lstrip("/"))
            yield from (root / folder for folder in (group, *group.parents))


def _words(group: Path, *files: str) -> list[str]:
    try:
        return [word for name in files for word in (group / name).read_text().split()]
    except OSError:
        return []
