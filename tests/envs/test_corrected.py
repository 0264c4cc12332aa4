"""The tasks are the papers', and stay so when Gymnasium or MuJoCo move."""

import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from mbbench.envs import TASKS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

# Task: observations, actions, action bound, total mass in kg.
SHAPES = {
    "InvertedPendulum": (4, 1, 3.0, 15.49),
    "InvertedDoublePendulum": (9, 1, 1.0, 18.87),
    "Hopper": (11, 3, 1.0, 15.82),
    "Walker2d": (17, 6, 1.0, 23.68),
    "HalfCheetah": (17, 6, 1.0, 14.0),
    "AntTruncatedObs": (27, 8, 1.0, 0.911),
    "Ant": (27, 8, 1.0, 0.911),
    "HumanoidTruncatedObs": (45, 17, 0.4, 42.12),
    "Humanoid": (270, 17, 0.4, 42.12),
    "Reacher": (10, 2, 1.0, 0.0785),
    "PETSCartpole": (4, 1, 3.0, 15.49),
    "PETSHalfCheetah": (18, 6, 1.0, 14.0),
}


def random_steps(env, count):
    rng = np.random.default_rng(0)
    env.reset(seed=0)
    for _ in range(count):
        action = rng.uniform(env.action_space.low, env.action_space.high).astype(np.float32)
        result = env.step(action)
        yield action, *result
        if result[2] or result[3]:
            env.reset()


@pytest.mark.parametrize("name", TASKS)
def test_registered_task_passes_the_checker_and_has_the_papers_body(name):
    env = gym.make(f"mbbench/{name}-v0").unwrapped
    check_env(env, skip_render_check=True)
    observations, actions, bound, mass = SHAPES[name]
    assert (env.observation_space.shape, env.action_space.shape) == ((observations,), (actions,))
    assert env.action_space.high == pytest.approx(bound)
    assert env.model.body_mass.sum() == pytest.approx(mass, rel=2e-3)
    assert f"{observations} observations, {actions} action" in TASKS[name].summary


@pytest.mark.parametrize(
    ("name", "older"),
    [(name, f"{name}-v4") for name in TASKS if "Truncated" not in name and "PETS" not in name],
)
def test_rewards_and_terminations_equal_those_of_v4(name, older):
    """-v4 kept the rewards of -v2 but for the contact costs, which REDQ's tasks lack too."""
    ours, theirs = (list(random_steps(gym.make(gym_id), 400)) for gym_id in (TASKS[name].gym_id, older))
    size = min(SHAPES[name][0], 45)
    for (_, obs, reward, ended, *_), (_, old_obs, old_reward, old_ended, *_) in zip(ours, theirs, strict=True):
        assert ended == old_ended
        assert reward == pytest.approx(old_reward, abs=1e-5)
        np.testing.assert_allclose(obs[:size], old_obs[:size], atol=1e-9)
    assert any(step[3] for step in ours) == (name not in ("HalfCheetah", "Reacher"))


@pytest.mark.parametrize("name", ["Ant", "Humanoid"])
def test_truncated_tasks_differ_from_redqs_by_the_contact_cost_alone(name):
    env = gym.make(f"mbbench/{name}TruncatedObs-v0")
    costs = []
    for ours, plain in zip(random_steps(env, 300), random_steps(gym.make(f"mbbench/{name}-v0"), 300), strict=True):
        forces = env.unwrapped.data.cfrc_ext
        costs.append(
            5e-4 * np.square(forces.clip(-1, 1)).sum() if name == "Ant" else min(5e-7 * np.square(forces).sum(), 10)
        )
        assert ours[2] == pytest.approx(plain[2] - costs[-1], abs=1e-9)
    assert max(costs) > 1e-3


def test_making_a_task_prints_nothing_and_leaves_no_file(capfd):
    for task in TASKS.values():
        task.make()
    assert capfd.readouterr() == ("", "")
    assert not list(Path().iterdir())


def test_walker_keeps_its_unequal_feet():
    model = gym.make("mbbench/Walker2d-v0").unwrapped.model
    assert [model.geom(foot).friction[0] for foot in ("foot_geom", "foot_left_geom")] == [0.9, 1.9]


def test_other_libraries_can_make_the_tasks_without_torch():
    code = "import sys, gymnasium as g; g.make('mbbench.envs:mbbench/Hopper-v0').reset(); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
