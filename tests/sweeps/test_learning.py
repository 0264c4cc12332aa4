"""An algorithm works when its return rises."""

import pytest

import mbbench
from mbbench import Sweep

from helpers import ROOT, rows

pytestmark = pytest.mark.slow


def returns(algo, env="InvertedPendulum", **options):
    run = mbbench.train(Sweep(algos=algo, envs=env, preset="quick", device="cpu", **options))
    return [float(row["return"]) for row in rows(run.path / "curve.csv")]


@pytest.mark.parametrize("algo", ["sac", "mbpo", "redq", "droq"])
def test_quick_learns_to_balance_the_pendulum(algo):
    curve = returns(algo)
    assert curve[0] < 200
    assert max(curve[-3:]) == 1000


@pytest.mark.parametrize(
    ("algo", "least"), [("planet", 500), ("dreamer", 800), ("dreamerv2", 800), ("harmonydream", 700)]
)
def test_quick_world_models_learn_to_balance_the_cartpole(algo, least):
    """Random play gets about 330."""
    curve = returns(algo, "cartpole_balance")
    assert curve[0] < 400 < least < sum(curve[-3:]) / 3


def test_quick_pets_learns_to_swing_the_pendulum_up():
    """Balancing pays only for staying alive, which tells a short plan little."""
    before, after = returns("pets", "Pendulum-v1", steps=1000, eval_every=1000, eval_episodes=2)
    assert before < -900 < -400 < after


def test_mbpo_learns_from_its_model_alone_and_not_from_a_sabotaged_one():
    assert max(returns("mbpo", set={"real_ratio": 0})[-3:]) == 1000
    assert max(returns(f"{ROOT}/results/model-matters/sabotaged.py:Sabotaged", set={"real_ratio": 0})) < 200
