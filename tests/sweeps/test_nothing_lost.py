"""No result is lost or goes stale, and no run gets stuck."""

import errno
import fcntl
import logging
import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import mbbench
from mbbench import InputError, Sweep
from mbbench.analysis.readers.run_folders import read_run
from mbbench.envs import get_task
from mbbench.envs.control import Control
from mbbench.runs import RunFolder, Status, find_runs
from mbbench.sweeps import launcher
from mbbench.sweeps.executors import job
from mbbench.sweeps.executors.packing import side_by_side
from mbbench.sweeps.state.signals import listening
from mbbench.sweeps.training.episode import Episode

import toys
from helpers import CPU, TINY, environment, outcome, record_for, rows, run_loop, start, wait_until

WALKER = RunFolder(Path("results/runs/Walker/toys_Drift-v0/seed-0"))


@pytest.mark.parametrize("file", ["weights.pt", "curve.csv"])
def test_a_damaged_result_keeps_its_checkpoints_and_is_restored(cli, file):
    cli("train toys:Walker")
    whole, content = outcome(WALKER.path), (WALKER.path / file).read_bytes()
    (WALKER.path / file).write_bytes(content[: len(content) // 2])
    assert file in cli("clean").err
    if file == "curve.csv":
        assert (mbbench.status()[0].state, read_run(WALKER).status) == ("interrupted", "unfinished")
    assert cli("train toys:Walker").code == 0
    assert outcome(WALKER.path) == whole
    assert mbbench.clean() > 0


def test_restart_archives_a_run_whose_record_is_damaged(cli):
    cli("train toys:Walker")
    (WALKER.path / "run.json").write_text("{")
    assert (cli("train toys:Walker").code, cli("train toys:Walker --restart").code) == (2, 0)


def test_a_run_that_is_being_extended_gives_no_stale_weights(cli):
    run = run_loop(Path("run"), record_for("sac", steps=30))
    run_loop(Path("run"), record_for("sac", steps=90), stop_at=50)
    run.write(Status(state="interrupted", step=50))
    assert mbbench.load("run").step == 50
    assert "only a finished run" in cli("train sac --init-weights run").err


def test_a_hung_run_shows_its_stall_and_can_be_cancelled(cli):
    Path("hung.py").write_text(
        "import time, toys\nclass Hung(toys.Walker):\n    def update(self):\n        open('hanging', 'w')\n"
        "        time.sleep(1000)\n"
    )
    with start("launch", "hung.py:Hung") as launch:
        try:
            wait_until(Path("hanging").exists)
            (run,) = find_runs(Path("results/runs"))
            os.utime(run.path / "status.json", (time.time() - 600,) * 2)
            assert "no step for 10 min" in cli("status").out
            assert "Stopped 1 of 1" in cli("cancel --wait 0.5").out
            assert launch.wait(60) == 1
        finally:
            launch.kill()
    assert (run.status().state, run.checkpoint_steps()) == ("interrupted", [0])


class Explosive(Control):
    """Its physics blows up at the fifth step of the episodes whose seed `every` divides."""

    def __init__(self, every):
        super().__init__("cartpole", "balance")
        self.every = every

    def reset(self, *, seed=None, options=None):
        self.doomed = seed % self.every == 0
        return super().reset(seed=seed, options=options)

    def step(self, action):
        if self.doomed and self._steps == 4:
            self._data.qvel[:] = 1e12
        return super().step(action)


def registered(monkeypatch, entry, **kwargs):
    monkeypatch.setitem(
        gym.registry, "Odd-v0", gym.envs.registration.EnvSpec("Odd-v0", entry, max_episode_steps=10, kwargs=kwargs)
    )
    return "Odd-v0"


def test_an_episode_that_blows_up_is_ended_counted_and_not_learned_from(monkeypatch):
    record = record_for("sac", registered(monkeypatch, Explosive, every=5), set={"buffer_size": 500}, steps=200)
    whole = run_loop(Path("whole"), record)
    blown_up = sum(row["length"] == "5" for row in rows(whole.episodes))
    assert int(rows(whole.metrics)[-1]["unstable_episodes"]) == blown_up > 0
    assert len(torch.load(whole.checkpoint(200))["agent"]["replay"]["rows"]) == 200 - blown_up
    run_loop(Path("resumed"), record, stop_at=150)
    assert outcome(run_loop(Path("resumed"), record).path) == outcome(whole.path)


def test_a_simulator_that_always_blows_up_ends_the_run_for_good(monkeypatch):
    run = mbbench.train(Sweep(algos="toys:Walker", envs=registered(monkeypatch, Explosive, every=1), steps=500))
    assert (run.state, run.message) == ("diverged", "at step 55: the simulator blew up in 11 of 11 episodes")


class FourValues(toys.Drift):
    def step(self, action):
        return super().step(action)[:4]


class BareReset(toys.Drift):
    def reset(self, **options):
        return super().reset(**options)[0]


@pytest.mark.parametrize(("entry", "cause"), [(FourValues, "`step` returns four values"), (BareReset, "(obs, info)")])
def test_the_old_gyms_interface_is_named_before_any_job(monkeypatch, cli, entry, cause):
    result = cli("launch sac --env", registered(monkeypatch, entry))
    assert (result.code, cause in result.err, Path("results").exists()) == (2, True, False)


def test_bounds_that_stand_for_infinity_are_warned_of(monkeypatch, cli):
    task = registered(monkeypatch, toys.Drift, low=-3e38, high=3e38)
    assert "actions range over ±3e+38" in cli("train sac --steps 1 --eval-episodes 1 --env", task).err


def test_a_run_resumes_with_the_threads_that_it_had(cli):
    cli("train toys:Walker --threads 2 --steps 20")
    cli("train toys:Walker --steps 40")
    cli("train toys:Walker --steps 60 --threads 1")
    assert [(one["from_step"], one["threads"]) for one in WALKER.record().segments] == [(0, 2), (40, 1)]


@pytest.mark.skipif(not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="needs x86's vector kernels")
@pytest.mark.parametrize("slower_kernels", [{}, {"MKL_CBWR": "COMPATIBLE"}, {"ATEN_CPU_CAPABILITY": "default"}])
def test_a_run_warns_only_if_it_resumes_with_other_rounding(cli, slower_kernels):
    cli("train toys:Walker --steps 20")
    _, err = start("train", "toys:Walker", "--steps", "40", env=environment() | slower_kernels).communicate()
    assert ("resumed with other rounding" in err) == bool(slower_kernels)
    assert [one["from_step"] for one in WALKER.record().segments] == ([0, 20] if slower_kernels else [0])


def test_a_run_that_recorded_no_rounding_resumes_without_a_warning(cli):
    cli("train toys:Walker --steps 20")
    record = WALKER.record()
    del record.segments[0]["rounding"]
    WALKER.write(record)
    result = cli("train toys:Walker --steps 40")
    assert (result.code, "resumed with other" in result.err) == (0, False)


@pytest.mark.parametrize("call", [mbbench.train, mbbench.dry_run])
def test_the_callers_generators_and_logger_are_left_alone(call):
    def draws(between):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        between()
        return random.random(), np.random.rand(), torch.rand(()).item(), logging.getLogger("mbbench").level

    logging.getLogger("mbbench").setLevel(logging.WARNING)
    assert draws(lambda: None) == draws(lambda: call(Sweep(algos="sac", set=TINY["sac"], steps=30, eval_episodes=1)))


def test_a_rule_from_the_calling_script_reaches_its_jobs():
    Path("script.py").write_text(
        "import mbbench, toys\n"
        "mbbench.register_task('Drift-v0', terminated=lambda obs: obs[..., 0].abs() > 1.5)\n"
        f"sweep = mbbench.Sweep(algos='mbpo', envs='toys:Drift-v0', steps=30, name='a', set={TINY['mbpo']})\n"
        "print(mbbench.launch(sweep)[0].path)\n"
    )
    run = RunFolder(Path(subprocess.check_output([sys.executable, "script.py"], env=environment(), text=True).strip()))
    assert "termination_classifier" not in torch.load(run.weights)["weights"]
    assert "script.py" in run.record().files


def test_the_largest_of_discrete_actions_is_taken_however_large():
    class Greedy:
        def act(self, obs, state, explore):
            return 2 + 3 * obs, None

    episode = Episode(get_task("toys:Doors-v0").make(), seed=0)
    while not episode.over:
        assert episode.step(episode.choose(Greedy(), explore=False)).reward == 1


def test_a_grid_of_millions_is_refused():
    with pytest.raises(InputError, match="10,000,000 runs"):
        mbbench.dry_run(
            Sweep(algos="sac", seeds=10, grid=dict.fromkeys(["width", "depth", "lr"], tuple(range(1, 101))))
        )


def test_an_update_of_the_package_during_a_sweep_ends_in_advice(cli, monkeypatch):
    launch_planned, files = launcher.launch_planned, job.package_files()

    def launch_and_update(*arguments):
        runs = launch_planned(*arguments)
        files[Path("mbbench/new.py")] = b""
        monkeypatch.setitem(sys.modules, "mbbench.analysis.verdict.wording", None)
        return runs

    cli("train toys:Walker")
    monkeypatch.setattr(job, "package_files", lambda: dict(files))
    monkeypatch.setattr(launcher, "launch_planned", launch_and_update)
    result = cli("launch toys:Walker")
    assert (result.code, "Launch again for the table" in result.err) == (0, True)


def test_a_file_system_without_flock_is_refused(cli, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    result = cli("launch toys:Walker")
    assert (result.code, "cannot lock files" in result.err) == (2, True)


def test_a_pack_hears_a_signal_that_lands_on_one_of_its_runs():
    heard = []

    def work(turn):
        time.sleep(0.3)  # until the main thread is waiting
        signal.pthread_kill(threading.get_ident(), signal.SIGTERM)
        heard.append(wait_until(lambda: bool(stop), seconds=10))

    with listening() as stop:
        side_by_side([work, work], CPU)
    assert heard == [True, True]
