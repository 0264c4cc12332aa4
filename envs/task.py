"""All that is known about a task, in one object."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from mbbench.envs.view import AgentView

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Task:
    name: str
    gym_id: str
    time_limit: int = 1000
    """Simulator steps after which an episode is cut off."""
    terminated: Callable[[Tensor], Tensor] | None = None
    """Which of a batch of next observations end their episode, or None where that is not known."""
    reward: Callable[[Tensor, Tensor, Tensor], Tensor] | None = None
    """The reward of a batch of observations, actions in the task's own units, and next observations, if known."""
    features: Callable[[Tensor], Tensor] | None = None
    """What PETS's model sees of a batch of observations, such as an angle's sine and cosine."""
    absolute: tuple[int, ...] = ()
    """The entries of the observation that PETS's model predicts outright, and not as a change."""
    action_repeat: int = 1
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    """Passed to `gymnasium.make`."""
    summary: str = ""

    def configured(self, time_limit: int, action_repeat: int, kwargs: Mapping[str, Any]) -> Task:
        task = replace(self, time_limit=time_limit, action_repeat=action_repeat, kwargs=kwargs)
        if kwargs != self.kwargs:  # they can move the healthy ranges or the layout, and the rules would not follow
            return replace(task, terminated=None, reward=None, features=None, absolute=())
        return task if action_repeat == 1 else replace(task, reward=None)

    def make(self) -> AgentView:
        env = gym.make(self.gym_id, max_episode_steps=self.time_limit, disable_env_checker=True, **self.kwargs)
        return AgentView(env, self.action_repeat)
