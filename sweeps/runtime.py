"""Sets torch up for a run: the device, threads and floating point."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from mbbench.errors import InputError


def choose_device(name: str) -> torch.device:
    gpus = torch.cuda.device_count()
    device = torch.device(("cuda" if gpus else "cpu") if name == "auto" else name)
    if device.type == "cuda" and (device.index or 0) >= gpus:
        raise InputError(f"--device {name}: torch {torch.__version__} sees {gpus or 'no'} GPUs here. Use --device cpu")
    return device


@contextmanager
def tuned(device: torch.device, threads: int, deterministic: bool = False) -> Iterator[None]:
    """Applies to the calling thread, and is undone afterwards."""
    with ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        # Adam's moments for dead units decay into denormals, on which some processors are a hundred times slower.
        undo.callback(torch.set_flush_denormal, False)
        torch.set_flush_denormal(True)
        if device.type == "cuda":
            if deterministic:
                os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
                torch.use_deterministic_algorithms(True)
            undo.enter_context(torch.cuda.device(device))
            undo.enter_context(torch.cuda.stream(torch.cuda.Stream(device)))
        yield


def keep_freed_memory() -> None:
    """Stops glibc from handing every large temporary back to the system, only to fault it in again."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        trim_threshold, most_mappings = -1, -4
        mallopt(trim_threshold, 2**31 - 1)
        mallopt(most_mappings, 0)  # the size above which it maps cannot be raised past 32 MB
