"""One SAC update beside Stable-Baselines3's: Hopper, 2x256, batch 256, replay sampling included, one thread.

The two take turns, block by block, so that a change in the machine's speed falls on both.
"""

import statistics
import time
from collections.abc import Callable

import gymnasium as gym
import stable_baselines3
import torch
from agents import warmed_up

from mbbench.sweeps import provenance, runtime

BLOCKS, UPDATES = 25, 20


def milliseconds(update: Callable[[], object]) -> float:
    start = time.process_time()
    for _ in range(UPDATES):
        update()
    return 1000 * (time.process_time() - start) / UPDATES


def main() -> None:
    runtime.keep_freed_memory()  # these settings hold for the whole process, so the peer has them too
    with runtime.tuned(torch.device("cpu"), threads=1):
        peer = stable_baselines3.SAC("MlpPolicy", gym.make("Hopper-v5"), learning_starts=2000, seed=0, device="cpu")
        peer.learn(2000)
        updates = [warmed_up("sac", "Hopper").learn, lambda: peer.train(gradient_steps=1, batch_size=256)]
        _, *blocks = [[milliseconds(update) for update in updates] for _ in range(1 + BLOCKS)]
    ours, theirs = map(statistics.median, zip(*blocks, strict=True))
    low, ratio, high = statistics.quantiles((block[1] / block[0] for block in blocks), n=4)
    print(f"{provenance.cpu_name()}, torch {torch.__version__}, Stable-Baselines3 {stable_baselines3.__version__}")
    print(f"SAC update: mbbench {ours:.1f} ms, Stable-Baselines3 {theirs:.1f} ms of CPU time")
    print(f"{ratio:.2f} times as fast (quartiles over {BLOCKS} blocks: {low:.2f} to {high:.2f})")


if __name__ == "__main__":
    main()
