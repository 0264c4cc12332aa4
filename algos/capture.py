"""CUDA graphs. These networks are so small that a GPU would otherwise spend its time waiting for kernel launches."""

import functools
import logging
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from mbbench.algos.context import Context

log = logging.getLogger(__name__)

P = ParamSpec("P")
R = TypeVar("R")

# Fused kernels round differently, and Adam magnifies that over a step's updates. A fault is of order 1.
_TOLERANCE = 0.05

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
    """`work` as one CUDA graph, or as it is on any other device.

    `work` has fixed shapes, reads nothing back to the host, draws from the context's generator, and changes no
    tensors but `changes`. The tensor that it returns is overwritten by the next call.
    """

    def __init__(self, work: Callable[[], Tensor], context: Context, changes: Sequence[Tensor] = ()) -> None:
        self.work, self.context, self.changes = work, context, changes
        self.mode = "pending" if context.device.type == "cuda" else "eager"
        # Rejected graphs stay too: destroying one can free the cuBLAS workspace that the stream's others use.
        self._graphs: list[torch.cuda.CUDAGraph] = []

    def __call__(self, times: int = 1) -> Tensor:
        if self.mode == "pending":
            self.mode = self._capture()
        if self.mode == "eager":
            for _ in range(times):
                output = self.work()
            return output
        with self.context.turn.away():
            for _ in range(times):
                self._graphs[-1].replay()
            torch.cuda.current_stream(self.context.device).synchronize()
        return self._output

    def _capture(self) -> str:
        """Takes the fastest form that agrees with the eager one, and leaves no trace in the agent's state."""
        self.context.turn.settle()
        before = [tensor.clone() for tensor in self.changes]
        rng_state = self.context.rng.get_state()

        def outcome(run: Callable[[], Tensor]) -> list[Tensor]:
            try:
                return [run().clone(), *(now - old for now, old in zip(self.changes, before, strict=True))]
            finally:
                for tensor, old in zip(self.changes, before, strict=True):
                    tensor.copy_(old)
                self.context.rng.set_state(rng_state)

        with self.context.timed("capture"), torch.autograd.set_multithreading_enabled(False):
            expected = outcome(self.work)
            for mode in ("compiled", "graph") if self.context.compile else ("graph",):
                token = _fusing.set(mode == "compiled")
                try:
                    outcome(self.work)  # compiles, and lets libraries allocate what they cannot while capturing
                    _check(outcome(self._record_and_replay), expected)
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
        self._graphs[-1].replay()
        return self._output

    def _record(self, work: Callable[[], Tensor]) -> None:
        graph = torch.cuda.CUDAGraph()
        self._graphs.append(graph)
        graph.register_generator_state(self.context.rng)
        # On the run's own stream: graphs recorded on one stream share a cuBLAS workspace, and may not overlap.
        stream = torch.cuda.current_stream(self.context.device)
        if stream == torch.cuda.default_stream(self.context.device):
            stream = torch.cuda.Stream(self.context.device)
        torch.cuda.synchronize(self.context.device)
        with torch.cuda.stream(stream):
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                self._output = work()
            finally:
                graph.capture_end()

    def __str__(self) -> str:
        return getattr(self.work, "__qualname__", "an update")


def _check(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    for got, wanted in zip(actual, expected, strict=True):
        error, scale = (got - wanted).double().norm().item(), wanted.double().norm().item()
        if not error <= _TOLERANCE * scale + 1e-6:
            raise RuntimeError(f"it is off by {error:.3g} where the eager result has size {scale:.3g}")
