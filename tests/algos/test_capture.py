"""What a GPU needs of an update, as far as it can be shown without one; and the rest, with one."""

import gc
import warnings
from unittest.mock import MagicMock

import pytest
import torch
from torch.torch_version import TorchVersion

from mbbench.algos.common import capture
from mbbench.algos.common.capture import Captured
from mbbench.algos.registry import ALGORITHMS
from mbbench.sweeps.training import runtime

from helpers import agent_for, agent_on_meta, as_bytes, play

CUDA = torch.device("cuda")


def captured_in(thing):
    """Every captured step that an agent, or one of its parts, holds."""
    found = []
    for part in vars(thing).values():
        for item in part.values() if isinstance(part, dict) else [part]:
            if isinstance(item, Captured):
                found.append(item)
            elif hasattr(item, "checkpointed"):
                found += captured_in(item)
    return found


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_captured_steps_run_on_the_meta_device(algo):
    """It has no values, so reading one back fails, as does a tensor that was left on the CPU."""
    steps = captured_in(agent_on_meta(algo))
    assert len(steps) >= 2
    assert all(step().is_meta for step in steps)


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_captured_steps_declare_all_that_they_change(algo):
    agent, env = agent_for(algo)
    play(agent, env, 60)
    for step in captured_in(agent):
        state, copies = as_bytes(agent.state_dict()), [tensor.clone() for tensor in step.changes]
        step()
        for tensor, copy in zip(step.changes, copies, strict=True):
            tensor.copy_(copy)
        assert as_bytes(agent.state_dict()) == state, str(step)


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_fusable_functions_trace_whole_and_once_for_all_seeds(algo, monkeypatch):
    graphs, compile = [], torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda f, **options: compile(f, backend=lambda g, _: graphs.append(g) or g, **options)
    )
    monkeypatch.setattr(capture, "_fusing", capture.ContextVar("fusing", default=True))
    torch.compiler.reset()
    capture._compiled.cache_clear()
    counts = []
    for _ in range(2):
        play(*agent_for(algo), 45)
        counts.append(len(graphs))
    capture._compiled.cache_clear()
    assert counts[0] == counts[1] > 0


class Rehearsed(Captured):
    """Stands in for a graph by calling the work, with `distort` applied in the compiled form."""

    distort = staticmethod(lambda output, trial: output)

    def _record(self, work):
        self.compiled = capture._fusing.get()

    def _replay(self):
        return self.distort(self.work(), self.context.rng.initial_seed()) if self.compiled else self.work()


@pytest.mark.parametrize(("wrong_in", "mode"), [((), "compiled"), ((0, 1, 2), "compiled"), (range(5), "graph")])
def test_a_compiled_step_is_rejected_only_if_it_is_off_in_every_trial(wrong_in, mode):
    context, total = agent_for("sac", compile=True)[0].context, torch.zeros(3)
    step = Rehearsed(lambda: total.add_(context.randn(3)), context, changes=[total])
    step.distort = lambda output, trial: output * (1.2 if trial in wrong_in else 1)
    rng_state = context.rng.get_state()
    assert step._capture() == mode
    assert not total.any()
    assert torch.equal(context.rng.get_state(), rng_state)


def test_a_pack_can_compile_one_function_for_many_tasks():
    double = torch.compile(lambda x: 2 * x, backend="eager", dynamic=False, fullgraph=True)
    with capture._compiling():
        assert [double(torch.ones(size)).sum() for size in range(2, 14)] == list(range(4, 28, 2))


def test_only_the_compilers_advice_on_tf32_is_kept_from_the_user(recwarn):
    with capture._compiling():
        warnings.warn("TensorFloat32 tensor cores for float32 matrix multiplication available", stacklevel=1)
        warnings.warn("Anything else", stacklevel=1)
    assert [str(caught.message) for caught in recwarn if caught.category is UserWarning] == ["Anything else"]


@pytest.mark.parametrize(("version", "registers"), [("2.13.0", True), ("2.14.1", False)])
def test_what_happens_around_a_recording(monkeypatch, version, registers):
    cuda = MagicMock()
    monkeypatch.setattr(capture.torch, "__version__", TorchVersion(version))
    step = Captured(gc.isenabled, agent_for("sac")[0].context)
    monkeypatch.setattr(capture.torch, "cuda", cuda)
    step._record(step.work)
    calls = [call[0] for call in cuda.mock_calls]
    assert calls.index("empty_cache") < calls.index("CUDAGraph().capture_begin")
    assert ("CUDAGraph().register_generator_state" in calls) == registers
    assert (step._output, gc.isenabled()) == (False, True)


def test_a_step_is_captured_on_its_own_gpu_and_replayed_without_waiting(monkeypatch):
    cuda, context = MagicMock(), agent_for("sac")[0].context
    context.device = torch.device("cuda:1")
    monkeypatch.setattr(capture.torch, "cuda", cuda)
    step = Captured(lambda: None, context)
    step._graphs, step._output, step._capture = [cuda.graph], None, lambda: cuda.capture() and "graph"
    step()
    calls = [call[0] for call in cuda.mock_calls if "bool" not in call[0]]
    assert calls == ["device", "device().__enter__", "capture", "device().__exit__", "graph.replay"]
    cuda.device.assert_called_with(context.device)
    context.capture = False
    assert Captured(lambda: None, context).mode == "eager"


@pytest.fixture
def on_gpu():
    with runtime.tuned(CUDA, threads=1):
        yield


@pytest.mark.gpu
@pytest.mark.parametrize("algo", ALGORITHMS)
def test_graphs_give_the_eager_result_to_the_bit(algo, on_gpu):
    (graphed, env), (eager, other_env) = (agent_for(algo, "Hopper", CUDA) for _ in range(2))
    for step in captured_in(eager):
        step.mode = "eager"
    assert play(graphed, env, 100)[1] == play(eager, other_env, 100)[1]
    assert as_bytes(graphed.state_dict()) == as_bytes(eager.state_dict())
    assert {step.mode for step in captured_in(graphed)} - {"pending"} == {"graph"}


@pytest.mark.gpu
@pytest.mark.parametrize("algo", ALGORITHMS)
def test_compiled_graphs_pass_their_check(algo, on_gpu):
    agent, env = agent_for(algo, "Hopper", CUDA, compile=True)
    play(agent, env, 100)
    assert {step.mode for step in captured_in(agent)} - {"pending"} == {"compiled"}


@pytest.mark.gpu
@pytest.mark.parametrize("fault", ["depends on host state", "reads back"])
def test_a_step_that_cannot_be_captured_falls_back_with_a_warning(fault, on_gpu, caplog):
    context, total, calls = agent_for("sac", device=CUDA)[0].context, torch.zeros(3, device=CUDA), []

    def work():
        calls.append(context.randn(1).item() if fault == "reads back" else None)
        return total.add_(1.0) * len(calls)

    step = Captured(work, context, changes=[total])
    step(times=2)
    assert (step.mode, total.tolist()) == ("eager", [2, 2, 2])
    assert "will be slower" in caplog.text
    assert context.randn(1).isfinite().all()
    assert torch.randn(1, device=CUDA).isfinite().all()
