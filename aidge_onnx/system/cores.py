"""How many processor cores this process may keep busy."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath


def usable_cores() -> int:
    """Those that it may run on, or fewer where a cgroup's quota, such as `docker run --cpus`, would throttle it."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *_quotas(Path("/"))])


@cache
def _quotas(root: Path) -> list[int]:
    """In cores, of this process's cgroups and of all above them."""
    quotas = []
    for files in _quota_files(root):
        with suppress(OSError):
            quota, period = b" ".join(file.read_bytes() for file in files).split()
            if quota not in (b"max", b"-1"):
                quotas.append(math.ceil(int(quota) / int(period)))
    return quotas


def _quota_files(root: Path) -> Iterator[list[Path]]:
    membership, mount = root / "proc/self/cgroup", root / "sys/fs/cgroup"
    if not membership.exists():
        return
    for line in os.fsdecode(membership.read_bytes()).splitlines():
        _, controllers, path = line.split(":", 2)
        own = PurePosixPath(path.lstrip("/"))
        for group in own, *own.parents:
            if not controllers:  # version 2
                yield [mount / group / "cpu.max"]
            elif "cpu" in controllers.split(","):
                yield [mount / controllers / group / name for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")]
