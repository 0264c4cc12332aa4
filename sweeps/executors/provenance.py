"""What a run ran on: code, packages and hardware. It names no path and no host, since runs get published."""

import json
import platform
import subprocess
from datetime import UTC, datetime
from hashlib import sha256
from importlib import metadata
from pathlib import Path
from typing import Any

import mbbench

PACKAGE = Path(mbbench.__file__).parent


def commit() -> str | None:
    """mbbench's own commit, with `-dirty` where its code has been edited."""
    root = PACKAGE.resolve().parent
    if (root / ".git").exists():
        return checked_out_commit(root, "mbbench", "algos", "envs", "sweeps")
    try:
        origin = json.loads(metadata.distribution("mbbench").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        return None
    return origin.get("vcs_info", {}).get("commit_id")


def checked_out_commit(folder: Path, *paths: str) -> str | None:
    """Returns the commit of a git checkout, with `-dirty` if `paths`, or else any tracked files, have been edited."""
    git = ["git", "--no-optional-locks", "-C", str(folder)]
    which_files = ["--", *paths] if paths else ["--untracked-files=no"]
    try:
        head = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True, stderr=subprocess.DEVNULL).strip()
        edits = subprocess.check_output([*git, "status", "--porcelain", *which_files])
    except (OSError, subprocess.CalledProcessError):
        return None
    return f"{head}-dirty" if edits else head


def describe(device: str, threads: int, commit: str | None) -> dict[str, Any]:
    import torch

    versions = {"torch": str(torch.__version__)}  # names the CUDA build, which the package's metadata may not
    versions |= {name: metadata.version(name) for name in ("numpy", "gymnasium", "mujoco", "dm_control")}
    return {
        "commit": commit,
        "versions": {"mbbench": mbbench.__version__, "python": platform.python_version(), **versions},
        "hardware": {"cpu": cpu_name(), "gpu": torch.cuda.get_device_name() if device == "cuda" else None},
        "device": device,
        "threads": threads,
    }


def cpu_rounding() -> str:
    """Returns a digest of a fixed calculation, which changes with the kernels that BLAS and torch have chosen.

    The processor's name does not tell that, since a cloud calls several generations just "AMD EPYC".
    """
    import torch

    matrix = torch.rand(256, 1024, generator=torch.Generator().manual_seed(0)) - 0.5
    result = (matrix @ matrix.T).softmax(dim=1)
    return sha256(result.numpy().tobytes()).hexdigest()[:8]


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def cpu_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())
