"""What this process may use of the machine, found without opening any device."""

import math
import os
import sys
from contextlib import suppress
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """The cores that affinity allows, within the tightest cgroup quota above this process."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    groups = root / "sys/fs/cgroup"
    folders = {groups, groups / "cpu"}
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = Path(name.lstrip("/"))
                base = groups / "cpu" if controllers else groups
                folders.update(base / part for part in (own, *own.parents))
    return max(1, math.floor(min(cores, *map(_quota, folders))))


def _quota(folder: Path) -> float:
    for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # "max" is no quota, and so is -1
            quota, period = map(int, " ".join((folder / f).read_text() for f in files).split())
            return quota / period if quota > 0 else math.inf
    return math.inf


def gpu_count() -> int:
    """Counts NVIDIA GPUs by their device files, since loading the driver takes much memory."""
    present = len(list(Path("/dev").glob("nvidia[0-9]*"))) or int(Path("/dev/dxg").exists())
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return present
    named = [name for name in visible.split(",") if name.strip() and name.strip() != "-1"]
    return len(named) if present else 0


def any_gpu_count() -> int:
    """Counts the GPUs of any make that this process may open. Some may lack Vulkan."""
    if sys.platform == "darwin":
        return 1
    nodes = Path("/dev/dri").glob("renderD*")
    return sum(os.access(node, os.R_OK | os.W_OK) for node in nodes) or gpu_count()
