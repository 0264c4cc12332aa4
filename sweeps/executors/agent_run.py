"""One stretch of an agent's run within a job: it sets the run up, trains it, and records what it ran on."""

import logging
import sys
from contextlib import ExitStack
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from mbbench.algos.core.agent import Agent
from mbbench.algos.core.context import Turn
from mbbench.envs import rendering
from mbbench.errors import InputError
from mbbench.runs import RunFolder, RunRecord
from mbbench.sweeps.executors import provenance
from mbbench.sweeps.executors.mirrors import mirrored
from mbbench.sweeps.executors.options import JobOptions, register_rules
from mbbench.sweeps.executors.reporter import Reporter
from mbbench.sweeps.state.signals import Stop
from mbbench.sweeps.training import runtime
from mbbench.sweeps.training.loop import Training, build
from mbbench.sweeps.training.task import task_of
from mbbench.sweeps.training.warm_start import describe_start, start_from

log = logging.getLogger(__name__)


def train_agent(folder: RunFolder, options: JobOptions, stop: Stop, turn: Turn, reporter: Reporter) -> bool:
    """Returns True at the run's end, or False once it has saved because `stop` was set."""
    register_rules(options)
    record = folder.record()
    device = runtime.choose_device(options.device)
    has_begun = bool(folder.checkpoint_steps())
    threads = options.threads
    if options.keeps_threads and record.segments and has_begun:
        threads = record.segments[-1]["threads"]
    replay_dir = Path(options.replay_dir) if options.replay_dir else None
    if replay_dir:
        replay_dir.mkdir(parents=True, exist_ok=True)

    with runtime.tuned(device, threads, options.deterministic, options.tf32), ExitStack() as stack:
        agent, env = build(record, device, not options.deterministic, turn, replay_dir, capture=not options.eager)
        stack.enter_context(env)
        if not has_begun:
            _warm_start(agent, record, options)
        training = Training(folder, record, agent, env, options.checkpoint_every)
        reporter.progress = training
        if training.eval_env is not env:
            stack.enter_context(training.eval_env)
        record = _add_segment(folder, record, training.step, _conditions(record, device, threads, options))
        if training.step:
            log.info("resuming at step %d", training.step)
        mirror = stack.enter_context(mirrored(folder, record, training.step, options))

        def on_row(table: str, row: dict[str, float]) -> None:
            mirror(table, row)
            if table == "curve":
                log.info("step %d: return %.1f", row["env_step"], row["return"])

        training.on_row = on_row
        return _run(training, stop, turn, reporter)


def _warm_start(agent: Agent, record: RunRecord, options: JobOptions) -> None:
    for part, at_launch in record.start.items():
        source = Path(options.starts[part])
        if describe_start(part, source) != at_launch:
            raise InputError(f"the {part} of {source} changed since launch: launch again with --restart")
        start_from(agent, part, source)


def _run(training: Training, stop: Stop, turn: Turn, reporter: Reporter) -> bool:
    context = training.context
    waits_before = 0
    recorded_modes: dict[str, str] = {}

    def keep_going() -> bool:
        nonlocal waits_before, recorded_modes
        reporter.beat(training.record.steps)
        if context.waits == waits_before:
            with turn.released():  # Nothing else has given the other runs of a pack their turn.
                pass
        waits_before = context.waits
        if context.modes() != recorded_modes:
            recorded_modes = context.modes()
            _record_modes(training.folder, recorded_modes)
        return not stop

    return training.run(keep_going)


def _conditions(record: RunRecord, device: torch.device, threads: int, options: JobOptions) -> dict[str, Any]:
    """Returns all that can change the last bits of a result."""
    conditions = provenance.describe(device.type, threads, options.commit)
    package = task_of(record).package
    if package:
        conditions["versions"][package] = metadata.version(package)
    if device.type == "cuda":
        conditions |= {"tf32": options.tf32, "deterministic": options.deterministic, "eager": options.eager}
    else:
        conditions["rounding"] = provenance.cpu_rounding()
    if record.has_pixels and "mujoco" in sys.modules:
        conditions["renderer"] = rendering.renderer()
        if device.type == "cuda" and rendering.is_software():
            log.warning("%s", rendering.SOFTWARE_ADVICE)
    return conditions


def _record_modes(folder: RunFolder, modes: dict[str, str]) -> None:
    record = folder.record()
    *earlier, current = record.segments
    folder.write(record.model_copy(update={"segments": [*earlier, current | {"modes": modes}]}))


def _add_segment(folder: RunFolder, record: RunRecord, step: int, conditions: dict[str, Any]) -> RunRecord:
    """Starts a new segment of the record, if the conditions differ from those up to `step`."""
    segments = [segment for segment in record.segments if segment["from_step"] < step]
    last = segments[-1] if segments else {}
    changed = [key for key, value in conditions.items() if last.get(key, "absent") != value]
    if changed:
        segments.append({"from_step": step, "started": provenance.now()} | conditions)
    risky = [key for key in changed if key != "commit" and key in last]
    if risky:
        log.warning("resumed with other %s, so it may differ from an uninterrupted run", " and ".join(risky))
    record = record.model_copy(update={"segments": segments})
    folder.write(record)
    return record
