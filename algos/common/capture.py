"""CUDA graphs. These networks are so small that a GPU would otherwise spend its time waiting for kernel launches."""

import functools
import gc
import logging
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from mbbench.algos.core.context import Context

log = logging.getLogger(__name__)

P = ParamSpec("P")
R = TypeVar("R")

# Fused kernels round differently, and Adam magnifies that over a step's updates. A fault is of order 1.
_TOLERANCE = 0.05
_TRIALS = 5

_fusing = ContextVar("fusing", default=False)


@functools.cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, dynamic=False, fullgraph=True)


def fusable(function: Callable[P, R]) -> Callable[P, R]:
    """Marks a function that has no side effects and draws no random numbers. It is compiled when captured."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        return (_compiled(function) if _fusing.get() else function)(*args, **kwargs)

    return call


class Captured:
    """Runs `work` as one CUDA graph. On any other device, it just calls `work`.

    `work` has fixed shapes, reads nothing back to the host, draws from the context's generator, and changes no
    tensors but `changes`. The tensor that it returns is overwritten by the next call.
    """

    def __init__(self, work: Callable[[], Tensor], context: Context, changes: Sequence[Tensor] = ()) -> None:
        self.work = work
        self.context = context
        self.changes = changes
        self.mode = "pending" if context.device.type == "cuda" and context.capture else "eager"
        # Rejected graphs stay too: destroying one can free the cuBLAS workspace that the stream's others use.
        self._graphs: list[torch.cuda.CUDAGraph] = []
        context.captured.append(self)

    def __call__(self, times: int = 1) -> Tensor:
        """On a GPU this only queues the work."""
        if self.mode == "pending":
            with torch.cuda.device(self.context.device):
                self.mode = self._capture()
        if self.mode == "eager":
            for _ in range(times):
                output = self.work()
            return output
        # Many replays can fill the device's queue and block, which must not hold up the other runs.
        with self.context.turn.released() if times > 1 else nullcontext():
            for _ in range(times):
                self._graphs[-1].replay()
        return self._output

    def _capture(self) -> str:
        """Takes the fastest form that agrees with the eager one, and leaves no trace in the agent's state."""
        self.context.turn.wait_for_idle_device()
        before = [tensor.clone() for tensor in self.changes]
        rng_state = self.context.rng.get_state()

        def outcome(run: Callable[[], Tensor], trial: int = 0) -> list[Tensor]:
            """Returns the output of `run` and how far it moved each tensor, and then undoes it."""
            try:
                self.context.rng.manual_seed(trial)
                output = run().clone()
                differences = [now - old for now, old in zip(self.changes, before, strict=True)]
                return [output, *differences]
            finally:
                for tensor, old in zip(self.changes, before, strict=True):
                    tensor.copy_(old)
                self.context.rng.set_state(rng_state)

        modes = ("compiled", "graph") if self.context.compile else ("graph",)
        with self.context.timed("capture"), torch.autograd.set_multithreading_enabled(False):
            expected = [outcome(self.work, trial) for trial in range(_TRIALS)]
            for mode in modes:
                token = _fusing.set(mode == "compiled")
                try:
                    with _compiling() if mode == "compiled" else nullcontext():
                        outcome(self.work)  # compiles, and lets libraries allocate what they cannot while capturing
                        outcome(self._record_and_replay)
                    _check_any((outcome(self._replay, trial), wanted) for trial, wanted in enumerate(expected))
                    return mode
                except Exception as error:
                    reason = str(error).strip().partition("\n")[0]
                    log.warning("%s does not work as a %s CUDA graph, and will be slower: %s", self, mode, reason)
                finally:
                    _fusing.reset(token)
        return "eager"

    def _record_and_replay(self) -> Tensor:
        try:
            self._record(self.work)
        except Exception:
            # A capture that breaks off leaves the generators unusable, until another one ends in good order.
            self._record(lambda: self.context.randn(1))
            raise
        return self._replay()

    def _replay(self) -> Tensor:
        self._graphs[-1].replay()
        return self._output

    def _record(self, work: Callable[[], Tensor]) -> None:
        graph = torch.cuda.CUDAGraph()
        self._graphs.append(graph)
        if torch.__version__ < "2.14":  # later ones register a generator when it is first used, and warn of this
            graph.register_generator_state(self.context.rng)
        # On the run's own stream: graphs recorded on one stream share a cuBLAS workspace, and may not overlap.
        stream = torch.cuda.current_stream(self.context.device)
        if stream == torch.cuda.default_stream(self.context.device):
            stream = torch.cuda.Stream(self.context.device)
        torch.cuda.synchronize(self.context.device)
        with _without_collection(), torch.cuda.stream(stream):
            torch.cuda.empty_cache()  # the allocator cannot give its cache back during a capture
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                self._output = work()
            finally:
                graph.capture_end()

    def __str__(self) -> str:
        if isinstance(self.work, functools.partial):
            return f"{self.work.func.__qualname__}({', '.join(map(str, self.work.args))})"
        return getattr(self.work, "__qualname__", "an update")


def _compiling() -> AbstractContextManager[object]:
    """The runs of a pack share their functions, and each task's shapes need a compilation of their own."""
    from torch._dynamo import config

    # The compiler recommends TF32 through a call that users cannot make. Here it is their choice, with `--tf32`.
    warnings.filterwarnings("ignore", "TensorFloat32 tensor cores", UserWarning)
    return config.patch(recompile_limit=256, accumulated_recompile_limit=4096)


@contextmanager
def _without_collection() -> Iterator[None]:
    """Freeing another agent's graph during a capture would break the capture."""
    was_enabled = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _check_any(trials: Iterable[tuple[Sequence[Tensor], Sequence[Tensor]]]) -> None:
    """A fault shows in every trial. Rounding can flip a categorical sample, but only in some."""
    for actual, expected in trials:
        try:
            _check(actual, expected)
            return
        except RuntimeError as error:
            mismatch = error
    raise mismatch


def _check(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    for got, wanted in zip(actual, expected, strict=True):
        error = (got - wanted).double().norm().item()
        scale = wanted.double().norm().item()
        if not error <= _TOLERANCE * scale + 1e-6:
            raise RuntimeError(f"it is off by {error:.3g} where the eager result has size {scale:.3g}")
