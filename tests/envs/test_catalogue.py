import math

import numpy as np
import pytest
import torch

from mbbench import InputError
from mbbench.envs import TASKS, get_task

NEVER = ("HalfCheetah", "Reacher", "PETSCartpole", "PETSHalfCheetah")


@pytest.mark.parametrize("name", TASKS)
def test_rule_agrees_with_the_simulator(name):
    env, rng = TASKS[name].make(), np.random.default_rng(0)
    env.reset(seed=0)
    observations, ended = [], []
    for _ in range(1200):
        obs, _, terminated, truncated, _ = env.step(rng.uniform(-1, 1, env.action_space.shape))
        observations.append(obs)
        ended.append(terminated)
        if terminated or truncated:
            env.reset()
    assert TASKS[name].terminated(torch.tensor(np.array(observations))).tolist() == ended
    assert set(ended) == ({False} if name in NEVER else {False, True})


# Task: a healthy state's leading values, then (index, healthy value, terminal value) beside each threshold.
THRESHOLDS = {
    "Hopper": (
        [1.2] + [0] * 10,
        [(0, 0.71, 0.69), (1, 0.19, 0.21), (1, -0.19, -0.21), (7, 99, 150), (7, -99, -150), (0, 500, math.inf)],
    ),
    "Walker2d": ([1.2] + [0] * 16, [(0, 0.81, 0.79), (0, 1.99, 2.01), (1, 0.99, 1.01), (1, -0.99, -1.01)]),
    "AntTruncatedObs": ([0.5] + [0] * 26, [(0, 0.21, 0.19), (0, 0.99, 1.01), (20, 150, math.nan)]),
    "HumanoidTruncatedObs": ([1.4] + [0] * 44, [(0, 1.01, 0.99), (0, 1.99, 2.01)]),
    "InvertedPendulum": ([0] * 4, [(1, 0.19, 0.21), (1, -0.19, -0.21), (3, -150, math.inf)]),
    # With the lower pole upright, the tip is at height 1 when the upper one's sine is 1.118 times its cosine.
    "InvertedDoublePendulum": ([0, 0, 0, 1, 1, 0, 0, 0, 0], [(2, 1.11, 1.13), (2, -1.11, -1.13)]),
}


@pytest.mark.parametrize("name", THRESHOLDS)
def test_rule_on_each_side_of_every_threshold(name):
    healthy, cases = THRESHOLDS[name]
    for index, *values in cases:
        states = torch.tensor([healthy] * 2, dtype=torch.float32)
        states[:, index] = torch.tensor(values)
        assert TASKS[name].terminated(states).tolist() == [False, True], (index, values)
    assert TASKS[name].terminated(torch.full((2, 3, len(healthy)), math.nan)).tolist() == [[True] * 3] * 2


def test_a_rule_is_never_borrowed():
    assert get_task("Hopper-v5").terminated is None
    assert get_task("mbbench/Hopper-v0") is TASKS["Hopper"]
    assert TASKS["Hopper"].configured(500, 2, {}).terminated is TASKS["Hopper"].terminated
    assert TASKS["Hopper"].configured(1000, 1, {"terminate_when_unhealthy": False}).terminated is None


def test_time_limit_comes_from_gymnasium_or_is_1000():
    assert [get_task(name).time_limit for name in ("Pendulum-v1", "toys:Drift-v0", "toys:Endless-v0")] == [
        200,
        17,
        1000,
    ]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hoper", "Did you mean 'Hopper'"),
        ("Pendulum", "as in Pendulum-v1"),
        ("Pendulum-v7", "Did you mean 'Pendulum-v1'"),
        ("no_such_module:Env-v0", "cannot import no_such_module"),
    ],
)
def test_unknown_task_names_the_nearest(name, message):
    with pytest.raises(InputError, match=message):
        get_task(name)
