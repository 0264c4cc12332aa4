"""A task as a user would add it: `mbbench launch pets --env examples.puck:Puck-v0 --preset quick`."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict
from torch import Tensor

import mbbench


class Puck(gym.Env):
    """Push a puck to the middle of a table, without pushing it off."""

    observation_space = Dict(position=Box(-np.inf, np.inf, (2,), float), velocity=Box(-np.inf, np.inf, (2,), float))
    action_space = Box(-5.0, 5.0, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.position, self.velocity = self.np_random.uniform(-0.8, 0.8, 2), np.zeros(2)
        return {"position": self.position, "velocity": self.velocity}, {}

    def step(self, force: np.ndarray) -> tuple[dict, float, bool, bool, dict]:
        self.velocity = 0.9 * self.velocity + 0.1 * force
        self.position = self.position + 0.1 * self.velocity
        reward = 1 - np.linalg.norm(self.position) - 0.001 * np.square(force).sum()
        fell = np.abs(self.position).max() > 1
        return {"position": self.position, "velocity": self.velocity}, reward, fell, False, {}


# Agents see a Dict observation flattened, here as [position, velocity].
def fell(next_obs: Tensor) -> Tensor:
    return next_obs[..., :2].abs().amax(-1) > 1


def reward(obs: Tensor, action: Tensor, next_obs: Tensor) -> Tensor:
    return 1 - next_obs[..., :2].norm(dim=-1) - 0.001 * action.square().sum(-1)


gym.register("Puck-v0", Puck, max_episode_steps=50)
mbbench.register_task("Puck-v0", terminated=fell, reward=reward)
