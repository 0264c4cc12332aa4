"""The InvertedPendulum runs of results/sac-paper, made with Stable-Baselines3, which writes its own logs."""

import argparse
from pathlib import Path

import gymnasium
import torch
from stable_baselines3 import SAC
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor

import mbbench.envs  # noqa: F401

TASK = "mbbench/InvertedPendulum-v0"


def train(seed: int, folder: Path) -> None:
    folder.mkdir(parents=True)
    evaluation = EvalCallback(make_vec_env(TASK, seed=1000 + seed), n_eval_episodes=10, eval_freq=1000, log_path=folder)
    # Apart from the random steps, its defaults are our paper preset's settings.
    model = SAC(
        "MlpPolicy", Monitor(gymnasium.make(TASK), str(folder)), learning_starts=10_000, seed=seed, device="cpu"
    )
    model.learn(30_000, callback=evaluation)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    args = parser.parse_args()
    torch.set_num_threads(1)
    for seed in args.seeds:
        train(seed, args.out / "sb3-sac" / "InvertedPendulum" / f"seed-{seed}")


if __name__ == "__main__":
    main()
