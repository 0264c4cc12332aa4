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
    action_repeat: int = 1
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    """Passed to `gymnasium.make`."""
    summary: str = ""

    def configured(self, time_limit: int, action_repeat: int, kwargs: Mapping[str, Any]) -> Task:
        # Keyword arguments can move the healthy ranges or the observation's layout, and the rule would not follow.
        terminated = self.terminated if kwargs == self.kwargs else None
        return replace(self, time_limit=time_limit, action_repeat=action_repeat, kwargs=kwargs, terminated=terminated)

    def make(self) -> AgentView:
        env = gym.make(self.gym_id, max_episode_steps=self.time_limit, disable_env_checker=True, **self.kwargs)
        return AgentView(env, self.action_repeat)
