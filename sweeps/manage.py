"""`cancel` and `clean`."""

import logging
import shutil
import socket
import time
from contextlib import suppress
from pathlib import Path

import psutil

from mbbench.runs import RunFolder, Status
from mbbench.sweeps import scheduler
from mbbench.sweeps.locks import holding
from mbbench.sweeps.status import RunStatus, ask_queue, look_at, runs_below

log = logging.getLogger(__name__)

_PATIENCE = 120  # seconds for the runs to save


def cancel(folder: str | Path = "results/runs") -> list[RunStatus]:
    """Stops the runs at or below `folder` and leaves them resumable. Returns the statuses of those that were active.

    Runs that share a job with one of them stop too.
    """
    folders = runs_below(folder)
    active = [run for run in look_at(folders, ask_queue(folders)) if run.active]
    if jobs := sorted({run.job for run in active if run.job}):
        scheduler.ask("scancel", *jobs)
    runs, deadline = active, time.monotonic() + _PATIENCE
    while any(run.active for run in runs) and time.monotonic() < deadline:
        # Waiting runs first, or their launcher would fill each slot as it comes free.
        for run in sorted((run for run in runs if run.active and not run.job), key=lambda run: run.state != "queued"):
            if not _stop_local(RunFolder(run.path)):
                deadline = 0
        time.sleep(2 if jobs else 0.2)
        folders = [RunFolder(run.path) for run in active]
        runs = look_at(folders, ask_queue(folders))
    for run in runs:
        if run.active:
            log.warning("%s has not stopped yet", run.name)
    return runs


def _stop_local(folder: RunFolder) -> bool:
    with holding(folder, patience=0) as free:
        status = folder.status() or Status()
        if free:
            if status.state == "queued":
                folder.write(status.model_copy(update={"state": "interrupted", "message": "cancelled"}))
        elif status.state == "running" and status.host != socket.gethostname():
            log.warning("%s is running on %s: cancel it there", folder.path, status.host)
            return False
        elif status.state == "running":  # and the lock is held, so the pid is still that run's
            with suppress(psutil.NoSuchProcess):
                psutil.Process(status.pid).terminate()
    return True


def clean(folder: str | Path = "results/runs") -> int:
    """Deletes the checkpoints of finished and diverged runs, and returns the bytes freed. Curves and weights stay."""
    freed = 0
    for run in runs_below(folder):
        if not run.checkpoints.exists():
            continue
        with holding(run, patience=0) as mine:
            state = (run.status() or Status()).state
            if mine and (state == "diverged" or (state == "finished" and run.weights.exists())):
                freed += sum(file.stat().st_size for file in run.checkpoints.iterdir())
                shutil.rmtree(run.checkpoints)
            else:
                log.info("%s is not finished, and keeps its checkpoints", run.path)
    return freed
