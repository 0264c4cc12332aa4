import gc
import math

import pandas as pd
import pytest
import torch

from mbbench.algos.common.replay import Batch
from mbbench.algos.mbpo import MBPOConfig

from helpers import ROOT, agent_for, play, record_for

COLUMNS = (
    "epoch_length updates_per_step target_entropy refit_every retain_epochs rollout_schedule model_width random_steps"
)
PUBLISHED = {
    "InvertedPendulum": (250, 10, -0.05, 250, 1, [1, 15, 1, 1], 200, 500),
    "InvertedDoublePendulum": (250, 20, -0.5, 250, 1, [1, 15, 1, 1], 200, 500),
    "Hopper": (1000, 20, -1, 250, 1, [20, 150, 1, 15], 200, 5000),
    "Walker2d": (1000, 20, -3, 250, 1, [20, 150, 1, 1], 200, 5000),
    "HalfCheetah": (1000, 40, -3, 250, 1, [20, 150, 1, 1], 200, 5000),
    "AntTruncatedObs": (1000, 20, -4, 250, 1, [20, 100, 1, 25], 200, 5000),
    "HumanoidTruncatedObs": (1000, 20, -2, 1000, 5, [20, 300, 1, 25], 400, 5000),
}


def paper(task):
    return MBPOConfig(**record_for("mbpo", task, tiny=False).config)


@pytest.mark.parametrize("task", PUBLISHED)
def test_paper_preset_is_the_authors(task):
    record = record_for("mbpo", task, tiny=False)
    assert tuple(record.config[key] for key in COLUMNS.split()) == PUBLISHED[task]
    assert [record.config[key] for key in ("members", "elites", "rollouts", "real_ratio")] == [7, 5, 100_000, 0.05]
    assert (record.published_settings, record.notes, record.eval_episodes) == (True, [], 1)


def test_rollout_schedule_and_buffer_sizes():
    assert [paper("Hopper").rollout_length(epoch) for epoch in (0, 29, 30, 100, 124, 900)] == [1, 1, 2, 9, 12, 15]
    assert [paper("AntTruncatedObs").rollout_length(epoch) for epoch in (23, 24, 60)] == [1, 2, 13]
    assert [paper("HumanoidTruncatedObs").rollout_length(epoch) for epoch in (32, 299)] == [2, 24]
    sizes = [paper(task).model_buffer_size(2) for task in ("InvertedPendulum", "Hopper", "HumanoidTruncatedObs")]
    assert sizes == [200_000, 800_000, 1_000_000]


@pytest.mark.parametrize(("task", "note"), [("Ant", "paper used AntTruncatedObs"), ("Pendulum-v1", "one is learned")])
def test_other_tasks_come_with_a_note(task, note):
    record = record_for("mbpo", task, tiny=False)
    assert note in record.notes[0]
    assert not record.published_settings


@pytest.mark.parametrize("task", [*PUBLISHED, "Reacher", "Pendulum-v1"])
def test_takes_learning_steps(task):
    agent, env = agent_for("mbpo", task, **{"env.time_limit": 15})
    before = agent.policy_optimiser.flat.clone()
    logged = {name: value for row in play(agent, env, 70)[1] for name, value in row.items()}
    assert {"q", "alpha", "entropy", "model_holdout_mse", "rollout_length"} <= logged.keys()
    assert all(map(math.isfinite, logged.values()))
    assert not torch.equal(before, agent.policy_optimiser.flat)


def test_order_of_fits_and_updates():
    """Episodes of 8 steps: the 20 random steps run on to 24, and the gate of 25 opens at 32."""
    agent, env = agent_for("mbpo", "HalfCheetah", **{"env.time_limit": 8})
    _, metrics = play(agent, env, 66)
    fits = {step: row["rollout_length"] for step, row in enumerate(metrics, 1) if "rollout_length" in row}
    assert fits == {24: 1, 34: 1, 44: 1, 54: 1, 64: 2}
    assert [step for step, row in enumerate(metrics, 1) if "q" in row] == list(range(32, 67))
    assert agent.critic_optimiser.steps == agent.policy_optimiser.steps == 2 * 35
    assert (len(agent.replay), len(agent.episode)) == (64, 2)


def test_batch_is_12_real_and_244_imagined():
    agent, _ = agent_for("mbpo", batch_size=256, real_ratio=0.05)
    agent.replay.add(torch.ones(5, 11))
    agent.model_replay.add(torch.zeros(5, 11))
    assert agent.sample(3)[..., 0].sum(1).tolist() == [12] * 3
    assert agent.sample(3).shape == (3, 256, 11)


@pytest.mark.parametrize("real_ratio", [0, 1])
def test_real_ratio_at_its_ends(real_ratio):
    agent, env = agent_for("mbpo", real_ratio=real_ratio)
    play(agent, env, 50)
    real = (agent.sample(4).view(-1, 1, 11) == agent.replay.rows).all(-1).any(-1)
    assert real.float().mean() == real_ratio
    assert (agent.trainer.optimiser.steps == 0) == (real_ratio == 1)


def test_model_buffer_outlives_fits_and_a_cut_off_rollout_is_not_terminal():
    agent, env = agent_for("mbpo", "HalfCheetah", epoch_length=40, store_at_episode_end=False)
    play(agent, env, 30, learn=False)
    for _ in range(4):
        agent.roll_out(1)
    kept = agent.model_replay.rows.clone()
    assert len(kept) == 4 * 50
    agent.roll_out(3)
    assert torch.equal(agent.model_replay.rows[:200], kept)
    obs, _, _, next_obs, terminated = Batch.from_rows(agent.model_replay.rows[200:], 17)
    assert torch.equal(obs[50:], next_obs[:100])
    assert (obs[:50, None] == Batch.from_rows(agent.replay.rows, 17).obs).all(-1).any(-1).all()
    assert not terminated.any()


def test_a_terminal_step_is_stored_and_not_continued():
    agent, env = agent_for("mbpo")
    play(agent, env, 40, learn=False)
    agent.roll_out(2)
    obs, _, _, next_obs, terminated = Batch.from_rows(agent.model_replay.rows, 4)
    assert torch.equal(terminated.bool(), next_obs[:, 1].abs() > 0.2)
    assert 0 < terminated[:50].sum() < 50
    assert torch.equal(obs[50:], next_obs[:50][terminated[:50] == 0])


def test_memory_is_flat_over_refits():
    def tensor_bytes():
        gc.collect()
        return sum(item.nbytes for item in gc.get_objects() if type(item) is torch.Tensor)

    agent, env = agent_for("mbpo", store_at_episode_end=False)
    play(agent, env, 30)
    before = tensor_bytes()
    play(agent, env, 150)
    assert tensor_bytes() == before


def test_learned_rule_matches_the_real_one_on_new_states():
    agent, env = agent_for("mbpo", "InvertedPendulum-v5", buffer_size=3000, random_steps=3000)
    play(agent, env, 1000, learn=False)
    agent.terminated.fit(agent.replay)
    play(agent, env, 1500, learn=False)
    unseen = Batch.from_rows(agent.replay.rows[2000:], 4)
    assert unseen.terminated.mean() > 0.1
    assert (agent.terminated(unseen.next_obs) == unseen.terminated).float().mean() > 0.98


def test_learned_rule_invents_no_termination():
    agent, env = agent_for("mbpo", "Pendulum-v1", store_at_episode_end=False)
    play(agent, env, 40)
    assert "termination_classifier" in agent.weights()
    assert not agent.model_replay.rows[:, -1].any()


def test_the_forecast_assumes_as_many_passes_as_the_recorded_runs_took(monkeypatch):
    def seconds_of_fits(max_passes):
        agent, _ = agent_for("mbpo", "Hopper", model_max_passes=max_passes)
        monkeypatch.setattr(type(agent.context), "seconds_per_call", lambda *_: 0.0)
        monkeypatch.setattr(agent.trainer, "seconds_per_example", lambda: 1.0)
        return agent.forecast(1000).seconds

    files = (ROOT / "results" / "mbpo-locomotion").glob("mbpo/*/seed-*/metrics.csv")
    fits = pd.concat(pd.read_csv(file) for file in files).dropna(subset="model_passes")
    # A pass takes time in proportion to the data so far.
    recorded = (fits.model_passes * fits.env_step).sum() / fits.env_step.sum()
    assumed = seconds_of_fits(max_passes=0) / seconds_of_fits(max_passes=1)
    assert assumed == pytest.approx(recorded, rel=0.25)
