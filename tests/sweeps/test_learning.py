"""An algorithm works when its return rises."""

import pytest

import mbbench
from mbbench import Sweep
from mbbench.algos.registry import ALGORITHMS

from helpers import ROOT, rows

pytestmark = pytest.mark.slow


def returns(algo, **options):
    run = mbbench.train(Sweep(algos=algo, envs="InvertedPendulum", preset="quick", device="cpu", **options))
    return [float(row["return"]) for row in rows(run.path / "curve.csv")]


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_quick_learns_to_balance_the_pendulum(algo):
    curve = returns(algo)
    assert curve[0] < 200
    assert max(curve[-3:]) == 1000


def test_mbpo_learns_from_its_model_alone_and_not_from_a_sabotaged_one():
    assert max(returns("mbpo", set={"real_ratio": 0})[-3:]) == 1000
    assert max(returns(f"{ROOT}/results/model-matters/sabotaged.py:Sabotaged", set={"real_ratio": 0})) < 200
