"""Gymnasium's -v5 MuJoCo tasks with the rewards of the -v2 tasks that the papers used.

These are subclasses, not wrappers, so that the correction survives `env.unwrapped`.
"""

from typing import Any

from gymnasium.envs.mujoco import (
    MujocoEnv,
    ant_v5,
    half_cheetah_v5,
    hopper_v5,
    humanoid_v5,
    inverted_double_pendulum_v5,
    inverted_pendulum_v5,
    reacher_v5,
    walker2d_v5,
)

from mbbench.envs.loading import loading_quietly

Outcome = tuple[Any, Any, bool, bool, dict[str, Any]]


class _PaidToTheEnd(MujocoEnv):
    """-v2 paid the alive bonus on the terminal step too. Without it, the reward that a model must fit has a jump."""

    _healthy_reward: float = 1.0

    def step(self, action: Any) -> Outcome:
        obs, reward, terminated, truncated, info = super().step(action)
        if terminated:
            return obs, reward + self._healthy_reward, True, truncated, {**info, "reward_survive": self._healthy_reward}
        return obs, reward, False, truncated, info


class InvertedPendulum(_PaidToTheEnd, inverted_pendulum_v5.InvertedPendulumEnv): ...


class InvertedDoublePendulum(_PaidToTheEnd, inverted_double_pendulum_v5.InvertedDoublePendulumEnv): ...


class Hopper(_PaidToTheEnd, hopper_v5.HopperEnv): ...


class Walker2d(_PaidToTheEnd, walker2d_v5.Walker2dEnv): ...


class Ant(_PaidToTheEnd, ant_v5.AntEnv): ...


class Humanoid(_PaidToTheEnd, humanoid_v5.HumanoidEnv): ...


class HalfCheetah(half_cheetah_v5.HalfCheetahEnv):
    """Its rewards need no correction."""

    def __init__(self, **kwargs: Any) -> None:
        with loading_quietly():
            super().__init__(**kwargs)


class Reacher(reacher_v5.ReacherEnv):
    """-v2 measured the distance to the target before the step, and -v5 measures it after."""

    def step(self, action: Any) -> Outcome:
        reward, info = self._get_rew(action)
        obs, _, terminated, truncated, _ = super().step(action)
        return obs, reward, terminated, truncated, info
