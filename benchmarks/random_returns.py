"""Measures the mean return of a uniformly random policy on each catalogued task.

python benchmarks/random_returns.py > analysis/published/random_returns.toml

"""

import argparse
import os
from collections.abc import Iterator
from importlib.metadata import version
from itertools import islice

import numpy as np

from mbbench.analysis.names import CONTROL_TASKS

STOCK_TASKS = {"Swimmer": "Swimmer-v5", "Pendulum": "Pendulum-v1"}


def gym_returns(gym_id: str) -> Iterator[float]:
    import gymnasium

    env = gymnasium.make(gym_id)
    env.reset(seed=0)
    env.action_space.seed(0)
    while True:
        env.reset()
        total, ended = 0.0, False
        while not ended:
            _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            total, ended = total + float(reward), terminated or truncated
        yield total


def control_returns(task: str, action_repeat: int = 2) -> Iterator[float]:
    """With the action repeat of all but one of the catalogued sources."""
    from dm_control import suite

    domain = "ball_in_cup" if task.startswith("ball_in_cup") else task.split("_")[0]
    env = suite.load(domain, task.removeprefix(f"{domain}_"), task_kwargs={"random": 0})
    spec, generator = env.action_spec(), np.random.default_rng(0)
    while True:
        step, total = env.reset(), 0.0
        while not step.last():
            action = generator.uniform(spec.minimum, spec.maximum)
            for _ in range(action_repeat):
                step = env.step(action)
                total += step.reward or 0.0
        yield total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--episodes", type=int, default=100, help="the most episodes per task")
    args = parser.parse_args()
    os.environ.setdefault("MUJOCO_GL", "disable")
    from mbbench.envs import TASKS

    gym_ids = {name: task.gym_id for name, task in TASKS.items() if name not in CONTROL_TASKS} | STOCK_TASKS
    episodes = {name: gym_returns(gym_id) for name, gym_id in gym_ids.items()}
    episodes |= {name: control_returns(name) for name in CONTROL_TASKS}
    packages = ", ".join(f"{name} {version(name)}" for name in ("gymnasium", "mujoco", "dm_control"))
    print(f"# Written by benchmarks/random_returns.py, with {packages}. `error` is the mean's standard error.")
    for name, stream in episodes.items():
        returns = list(islice(stream, min(10, args.episodes)))
        # An error of 1 is a thousandth of a good return, and some of the tasks are slow.
        while len(returns) < args.episodes and (error(returns) > 1 or name in gym_ids or not any(returns)):
            returns.append(next(stream))
        print(f"{name} = {{ mean = {np.mean(returns):.1f}, error = {error(returns):.1f}, episodes = {len(returns)} }}")


def error(returns: list[float]) -> float:
    return float(np.std(returns, ddof=1) / np.sqrt(len(returns)))


if __name__ == "__main__":
    main()
