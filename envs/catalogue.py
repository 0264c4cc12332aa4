"""The papers' tasks, each beside its termination rule, and the look-up of a task by name.

The rules use tensor methods alone, so that this module does not import torch. A state that is not finite fails
every comparison, and so ends the episode wherever anything does.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from mbbench.envs.task import Task
from mbbench.errors import InputError, unknown

if TYPE_CHECKING:
    from torch import Tensor

TASKS: dict[str, Task] = {}
_RECIPES: dict[str, tuple[str, dict[str, Any]]] = {}


def _add(
    name: str, summary: str, entry: str, terminated: Callable[[Tensor], Tensor], time_limit: int = 1000, **kwargs: Any
) -> None:
    TASKS[name] = Task(name, f"mbbench/{name}-v0", time_limit, terminated, summary=summary)
    _RECIPES[name] = (entry if ":" in entry else f"mbbench.envs.corrected:{entry}", kwargs)


def _never(obs: Tensor) -> Tensor:
    return obs.new_zeros(obs.shape[:-1]).bool()


def _pendulum_fell(obs: Tensor) -> Tensor:
    return ~(obs.isfinite().all(-1) & (obs[..., 1].abs() <= 0.2))


_add("InvertedPendulum", "balance a pole on a cart; 4 observations, 1 action", "InvertedPendulum", _pendulum_fell)


def _double_pendulum_fell(obs: Tensor) -> Tensor:
    lower, upper = obs[..., 1].atan2(obs[..., 3]), obs[..., 2].atan2(obs[..., 4])
    tip_height = 0.6 * (obs[..., 3] + (lower + upper).cos())
    return ~(tip_height > 1)


_add(
    "InvertedDoublePendulum",
    "balance two linked poles; 9 observations, 1 action",
    "InvertedDoublePendulum",
    _double_pendulum_fell,
)


def _hopper_fell(obs: Tensor) -> Tensor:
    bounded = obs.isfinite().all(-1) & (obs[..., 1:].abs() < 100).all(-1)
    return ~(bounded & (obs[..., 0] > 0.7) & (obs[..., 1].abs() < 0.2))


_add("Hopper", "hop on one leg; 11 observations, 3 actions", "Hopper", _hopper_fell)


def _walker_fell(obs: Tensor) -> Tensor:
    return ~((obs[..., 0] > 0.8) & (obs[..., 0] < 2.0) & (obs[..., 1].abs() < 1.0))


# -v5's own model doubles the friction of the right foot.
_add("Walker2d", "walk on two legs; 17 observations, 6 actions", "Walker2d", _walker_fell, xml_file="walker2d.xml")

_add(
    "HalfCheetah",
    "run, and never terminate; 17 observations, 6 actions",
    "gymnasium.envs.mujoco.half_cheetah_v5:HalfCheetahEnv",
    _never,
)


def _ant_fell(obs: Tensor) -> Tensor:
    return ~(obs.isfinite().all(-1) & (obs[..., 0] >= 0.2) & (obs[..., 0] <= 1.0))


_add(
    "AntTruncatedObs",
    "MBPO's Ant: pays for contacts, but does not see them; 27 observations, 8 actions",
    "Ant",
    _ant_fell,
    include_cfrc_ext_in_observation=False,
)
# REDQ ran on MuJoCo 2.0, where contact forces always read zero.
_add(
    "Ant",
    "REDQ's Ant: no contact forces or contact cost; 27 observations, 8 actions",
    "Ant",
    _ant_fell,
    include_cfrc_ext_in_observation=False,
    contact_cost_weight=0.0,
)


def _humanoid_fell(obs: Tensor) -> Tensor:
    return ~((obs[..., 0] > 1.0) & (obs[..., 0] < 2.0))


_add(
    "HumanoidTruncatedObs",
    "MBPO's Humanoid: sees positions and velocities only; 45 observations, 17 actions",
    "Humanoid",
    _humanoid_fell,
    include_cinert_in_observation=False,
    include_cvel_in_observation=False,
    include_qfrc_actuator_in_observation=False,
    include_cfrc_ext_in_observation=False,
)
_add(
    "Humanoid",
    "REDQ's Humanoid: no contact forces or contact cost; 270 observations, 17 actions",
    "Humanoid",
    _humanoid_fell,
    include_cfrc_ext_in_observation=False,
    contact_cost_weight=0.0,
)

_add("Reacher", "reach a target with a two-link arm; 10 observations, 2 actions", "Reacher", _never, time_limit=50)


def register_with_gymnasium() -> None:
    for name, (entry_point, kwargs) in _RECIPES.items():
        if TASKS[name].gym_id not in gym.registry:
            gym.register(TASKS[name].gym_id, entry_point, max_episode_steps=TASKS[name].time_limit, kwargs=kwargs)


def get_task(name: str) -> Task:
    """A corrected task by its bare name, or any Gymnasium id with a version: `Pendulum-v1`, `my_module:MyEnv-v0`."""
    for task in TASKS.values():
        if name in (task.name, task.gym_id):
            return task
    if not re.search(r"-v\d+$", name):
        versioned = [gym_id for gym_id in gym.registry if gym_id.lower().startswith(f"{name.lower()}-v")]
        hint = f"A Gymnasium id needs its version, as in {versioned[-1] if versioned else 'Pendulum-v1'}."
        raise unknown("task", name, TASKS, hint)
    module, _, gym_id = name.rpartition(":")
    if module:
        try:
            import_module(module)
        except Exception as error:
            raise InputError(f"task {name!r}: cannot import {module}: {type(error).__name__}: {error}") from error
    if gym_id not in gym.registry:
        nearby = [known for known in gym.registry if known.lower()[:3] == gym_id.lower()[:3]] or list(TASKS)
        raise unknown("task", gym_id, nearby, "An id from your own module is written my_module:MyEnv-v0.")
    # Without a limit, an evaluation of a good policy would never end.
    return Task(name, name, time_limit=gym.registry[gym_id].max_episode_steps or Task.time_limit)
