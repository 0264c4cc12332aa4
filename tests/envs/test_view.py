import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from mbbench import InputError
from mbbench.envs import get_task
from mbbench.envs.view import AgentView


class Echo(gym.Env):
    def __init__(self, action_space, observation_space=None):
        self.action_space, self.observation_space = action_space, observation_space or spaces.Box(-1, 1, (1,))

    def step(self, action):
        self.action = action
        return self.observation_space.sample(), np.array([1.5]), False, False, {}


def test_actions_reach_each_dimensions_own_bounds_in_the_spaces_shape():
    env = Echo(spaces.Box(np.float32([[0, -3, 2]]), np.float32([[1, 5, 2]])))
    AgentView(env).step(np.array([-1, 0.5, 0.3]))
    assert env.action.tolist() == [[0, 3, 2]]
    AgentView(env).step(np.array([7, 1, -1]))
    assert env.action.tolist() == [[1, 5, 2]]
    assert env.action in env.action_space


def test_dict_observations_become_one_vector():
    observations = spaces.Dict(position=spaces.Box(-1, 1, (2, 2)), gear=spaces.Discrete(3))
    obs, reward, *_ = AgentView(Echo(spaces.Box(-1, 1, (1,)), observations)).step(np.zeros(1))
    assert (obs.shape, obs.dtype, reward) == ((7,), np.float32, 1.5)


def test_repeat_sums_rewards_and_stops_at_the_time_limit():
    env = get_task("InvertedPendulum").configured(time_limit=5, action_repeat=3, kwargs={}).make()
    env.reset(seed=0)
    steps = [env.step(np.zeros(1))[1:] for _ in range(2)]
    assert [(r, ended, cut, info["env_steps"]) for r, ended, cut, info in steps] == [
        (3, False, False, 3),
        (2, False, True, 2),
    ]


def test_observations_are_copies():
    env = get_task("toys:Drift-v0").make()
    first, _ = env.reset(seed=0)
    assert env.step(np.ones(1))[0][1] == 1
    assert first[1] == 0


@pytest.mark.parametrize(
    ("actions", "observations", "message"),
    [
        (spaces.MultiDiscrete([2, 2]), None, "continuous Box or Discrete"),
        (spaces.Box(-np.inf, 1, (1,)), None, "unbounded"),
        (spaces.Box(-1, 1, (1,)), spaces.Box(0, 255, (8, 8, 3), np.uint8), "images"),
        (spaces.Box(-1, 1, (1,)), spaces.Sequence(spaces.Discrete(2)), "no fixed size"),
    ],
)
def test_unsupported_spaces_are_named(actions, observations, message):
    with pytest.raises(InputError, match=message):
        AgentView(Echo(actions, observations))
