"""Refuse a job that cannot fit in memory, before it starts."""

import sys
from contextlib import suppress
from pathlib import Path

import psutil


def get_available_memory() -> int:
    """Return the bytes this process can still allocate, within the limits of its cgroup and of `ulimit`."""
    usage = psutil.Process().memory_info()
    available_bytes = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        import resource

        limit = resource.getrlimit(resource.RLIMIT_AS)[0]
        if limit != resource.RLIM_INFINITY:
            available_bytes.append(limit - usage.vms)
        available_bytes.extend(limit - usage.rss for limit in _read_cgroup_limits())
    return max(0, min(available_bytes))


def _read_cgroup_limits() -> list[int]:
    """Read the memory limits that containers and SLURM set on this process's cgroup and its ancestors."""
    limits = []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            is_version_1 = controller == "memory"
            root = "memory" if is_version_1 else ""
            filename = "memory.limit_in_bytes" if is_version_1 else "memory.max"
            group_path = Path(group.lstrip("/"))
            for directory in (group_path, *group_path.parents):
                with suppress(OSError, ValueError):
                    limits.append(int(Path("/sys/fs/cgroup", root, directory, filename).read_text()))
    return limits


def require_memory(byte_count: float, operation: str, advice: str) -> None:
    """Raise a MemoryError that names `operation` and gives `advice`, unless `byte_count` are available."""
    free_bytes = get_available_memory()
    if byte_count > free_bytes:
        raise MemoryError(
            f"{operation} needs about {byte_count / 1e9:,.1f} GB of memory, and {free_bytes / 1e9:,.1f} GB is free. "
            f"{advice}"
        )
