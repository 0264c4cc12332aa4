"""Each captured step as eager code, as a CUDA graph and as a compiled one; then one MBPO seed beside a pack of five."""

import argparse
import csv
import logging
import statistics
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from agents import warmed_up

import mbbench
from mbbench.algos.capture import Captured
from mbbench.sweeps import runtime

CUDA = torch.device("cuda")
MODES = ("eager", "graph", "compiled")


def steps(mode: str) -> Iterator[tuple[str, Any, Captured, Callable[[], object], int]]:
    """Name, agent, captured step, the work to time, and the units in it."""
    sac = warmed_up("sac", "Hopper", "cuda", mode == "compiled")
    yield "SAC update, one to a graph", sac, sac._captured_updates, sac.learn, 1
    mbpo = warmed_up("mbpo", "Hopper", "cuda", mode == "compiled")
    mbpo.roll_out(1)
    yield "SAC update in MBPO, 20 to a graph", mbpo, mbpo._captured_updates, mbpo.learn, 20
    order = torch.randint(len(mbpo.replay), (7, 40 * 256), device=CUDA)
    yield "Model-fit step", mbpo, mbpo.trainer._captured_step, lambda: mbpo.trainer.train_pass(order), 40
    for algo, name in (("redq", "REDQ"), ("droq", "DroQ")):
        agent = warmed_up(algo, "Hopper", "cuda", mode == "compiled")
        yield f"{name} step: 20 critic updates and the actor's", agent, agent._captured_updates, agent.learn, 1
    pets = warmed_up("pets", "PETSHalfCheetah", "cuda", mode == "compiled")
    obs = torch.zeros(18).numpy()
    yield "PETS decision on its HalfCheetah", pets, pets._captured_values, lambda: pets.act(obs, None, False), 1
    world = warmed_up("dreamerv2", "walker_walk", "cuda", mode == "compiled", 60, "pixels", **{"env.time_limit": 120})
    yield "DreamerV2 update from pixels", world, world._captured_update, world.learn, 1


def time_steps() -> None:
    table: dict[str, list[str]] = {}
    with runtime.tuned(CUDA, threads=1):
        for mode in MODES:
            for name, agent, captured, work, units in steps(mode):
                if mode == "eager":
                    captured.mode = "eager"
                seconds = statistics.median(agent.context.seconds_per_call(work, 0.1) for _ in range(5))
                note = "" if captured.mode == mode else f" (fell back to {captured.mode})"
                table.setdefault(name, []).append(f"{1000 * seconds / units:.3f}{note}")
    print(f"\n| ms | {' | '.join(MODES)} |\n|---|--:|--:|--:|")
    print("\n".join(f"| {name} | {' | '.join(cells)} |" for name, cells in table.items()), flush=True)


def time_pack(seeds: int) -> float:
    """The slowest seed's seconds from step 6,000 to 8,000, with model fits, rollouts and evaluations."""
    with tempfile.TemporaryDirectory() as out:
        sweep = mbbench.Sweep(
            algos="mbpo", envs="Hopper", seeds=seeds, steps=8000, device="cuda:0", runs_per_gpu=seeds, out=out
        )
        spans = []
        for run in mbbench.launch(sweep):
            with Path(run.path, "metrics.csv").open() as file:
                rows = {int(row["env_step"]): row for row in csv.DictReader(file)}
            parts = {k: float(v) - float(rows[6000][k] or 0) for k, v in rows[8000].items() if "time" in k}
            spans.append(parts["wall_time"])
        print(f"{seeds} at once, last seed's seconds:", {k: round(v, 2) for k, v in parts.items()}, flush=True)
        return max(spans)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["steps", "pack"])
    only = parser.parse_args().only
    if not torch.cuda.is_available():
        raise SystemExit(f"This benchmark needs a GPU, and torch {torch.__version__} sees none here")
    logging.basicConfig()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    if only != "pack":
        time_steps()
    if only != "steps":
        one, five = time_pack(1), time_pack(5)
        print(f"\nMBPO on Hopper, 2,000 steps: one seed {one:.1f} s, five seeds {five:.1f} s, ratio {five / one:.2f}")


if __name__ == "__main__":
    main()
