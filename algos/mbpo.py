"""Model-Based Policy Optimization (Janner et al., 2019), as in the authors' code: SAC on short model rollouts."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import torch
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor

from mbbench.algos.common.dynamics import HOLDOUT_SHARE, MAX_HOLDOUT, Ensemble, EnsembleConfig, EnsembleTrainer
from mbbench.algos.common.imagined import ImaginedStep
from mbbench.algos.common.networks import in_blocks
from mbbench.algos.common.replay import Batch, Replay, to_rows
from mbbench.algos.common.termination import Termination, notes_on_termination
from mbbench.algos.core.agent import Forecast, Metrics, Transition
from mbbench.algos.core.config import Preset
from mbbench.algos.core.context import Context
from mbbench.algos.sac import PROBE, QUICK, SAC, SACConfig
from mbbench.envs import Task


class MBPOConfig(EnsembleConfig, SACConfig):
    updates_per_step: PositiveInt = 20
    random_steps: int = Field(5000, ge=10)
    """The uniformly random decisions before the first model fit."""
    min_transitions: NonNegativeInt = 1000
    """The real transitions that are needed before SAC's updates start."""
    store_at_episode_end: bool = True
    """Whether real transitions reach the buffer only when their episode ends."""
    real_ratio: float = Field(0.05, ge=0, le=1)
    """The share of real transitions in each batch. At 1 there is no model."""
    epoch_length: PositiveInt = 1000
    """The decisions in an epoch, which is the unit of `rollout_schedule` and `retain_epochs`."""
    refit_every: PositiveInt = 250
    """The decisions between model fits."""
    rollouts: PositiveInt = 100_000
    """The model rollouts that are started after each fit."""
    rollout_schedule: tuple[NonNegativeInt, PositiveInt, PositiveInt, PositiveInt] = (20, 150, 1, 1)
    """With [e0, e1, k0, k1], the rollout length rises from k0 at epoch e0 to k1 at epoch e1."""
    retain_epochs: PositiveInt = 1
    """How many epochs of full-length rollouts the model buffer holds."""
    elites: PositiveInt = 5
    """How many members make the rollouts. They are those with the lowest holdout error."""
    model_max_passes: NonNegativeInt = 0
    """The most passes over the data in one fit. With 0 there is no limit."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        first_epoch, last_epoch, shortest, longest = self.rollout_schedule
        if first_epoch >= last_epoch or shortest > longest:
            raise ValueError("rollout_schedule is [e0, e1, k0, k1], and needs e0 < e1 and k0 <= k1")
        if self.elites > self.members:
            raise ValueError(f"elites ({self.elites}) cannot exceed members ({self.members})")
        if self.buffer_size < self.min_transitions:
            raise ValueError(f"buffer_size must be at least min_transitions ({self.min_transitions})")
        if not self.model_buffer_size(shortest):
            raise ValueError("rollouts * epoch_length / refit_every is below 1, which leaves the model buffer no room")
        return self

    def rollout_length(self, epoch: int) -> int:
        """Interpolates the schedule linearly, and rounds down."""
        first_epoch, last_epoch, shortest, longest = self.rollout_schedule
        epoch = min(max(epoch, first_epoch), last_epoch)
        return shortest + (longest - shortest) * (epoch - first_epoch) // (last_epoch - first_epoch)

    def model_buffer_size(self, rollout_length: int) -> int:
        steps_per_epoch = rollout_length * self.rollouts * self.epoch_length // self.refit_every
        return self.retain_epochs * steps_per_epoch


_PENDULUM = {"epoch_length": 250, "random_steps": 500, "rollout_schedule": (1, 15, 1, 1)}
_HUMANOID = {"refit_every": 1000, "retain_epochs": 5, "model_width": 400}

# Each task has its steps and settings, from examples/config/ in jannerm/mbpo at ac694ff.
_PUBLISHED: dict[str, tuple[int, dict[str, Any]]] = {
    "InvertedPendulum": (5_000, {"target_entropy": -0.05, "updates_per_step": 10, **_PENDULUM}),
    "InvertedDoublePendulum": (20_000, {"target_entropy": -0.5, **_PENDULUM}),
    "Hopper": (125_000, {"target_entropy": -1, "rollout_schedule": (20, 150, 1, 15)}),
    "Walker2d": (300_000, {"target_entropy": -3}),
    "HalfCheetah": (400_000, {"target_entropy": -3, "updates_per_step": 40}),
    "AntTruncatedObs": (300_000, {"target_entropy": -4, "rollout_schedule": (20, 100, 1, 25)}),
    "HumanoidTruncatedObs": (300_000, {"target_entropy": -2, "rollout_schedule": (20, 300, 1, 25), **_HUMANOID}),
}
_QUICK_MODEL = {"members": 5, "elites": 3, "model_width": 64, "model_lr": 3e-3, "model_max_passes": 25}

_TYPICAL_PASSES = 20  # Forecasts assume this many. The runs in results/mbpo-locomotion take about as many.


class MBPO(SAC):
    """Model-Based Policy Optimization. A variant can replace `imagined_reward`, `survivors` and the hooks of `SAC`."""

    config: MBPOConfig
    config_type = MBPOConfig
    paper_suite = ("Hopper", "Walker2d", "HalfCheetah", "AntTruncatedObs", "HumanoidTruncatedObs")
    checkpointed: ClassVar[tuple[str, ...]] = (
        *SAC.checkpointed,
        "model",
        "trainer",
        "model_replay",
        "terminated",
        "episode",
        "clock",
    )
    probe_settings: ClassVar[Mapping[str, Any]] = {
        **PROBE,
        "real_ratio": 0,  # even a few real rows can hide a fault in the rollouts
        "min_transitions": 0,
        "rollouts": 5000,
        "members": 3,
        "elites": 2,
        "model_depth": 2,
        "model_weight_decay": (2.5e-5, 5e-5, 1e-4),
        "model_batch_size": 32,
    }
    self_test_settings: ClassVar[Mapping[str, Any]] = {"min_transitions": 0, "rollouts": 200, "model_max_passes": 2}

    @classmethod
    def preset(cls, name: str, task: Task) -> Preset:
        notes = notes_on_termination(task)
        paper_task = task.name
        if task.name in ("Ant", "Humanoid"):
            paper_task = f"{task.name}TruncatedObs"
            notes.append(f"MBPO's paper used {paper_task}, not {task.name}; the paper preset borrows its settings")
        steps, settings = _PUBLISHED.get(paper_task, (100_000, {}))
        if name == "quick":
            target_entropy = settings.get("target_entropy", "auto")
            settings = {**QUICK, **_PENDULUM, **_QUICK_MODEL, "target_entropy": target_entropy, "rollouts": 20_000}
            return Preset(settings, steps=5000, eval_every=250, notes=tuple(notes))
        epoch_length = settings.get("epoch_length", 1000)
        return Preset(settings, steps, eval_every=epoch_length, published=task.name in _PUBLISHED, notes=tuple(notes))

    def __init__(self, config: MBPOConfig, context: Context) -> None:
        super().__init__(config, context)
        self.model = Ensemble(context, config, config.elites)
        self.trainer = EnsembleTrainer(self.model, self.replay, context, config)
        self.uses_model = config.real_ratio < 1
        largest_buffer = config.model_buffer_size(config.rollout_schedule[-1])
        self.model_replay = Replay(largest_buffer if self.uses_model else 1, context)
        self.terminated = Termination(context)
        self.termination_classifier = self.terminated.classifier  # as an attribute, it is saved with the weights
        self.episode: list[Tensor] = []  # these rows are on their way to the real buffer
        self.clock = 0  # this counts the decisions since the random ones

    def store(self, transition: Transition) -> None:
        # Rows left over from an episode that was abandoned are flushed with the next one.
        self.episode.append(to_rows([transition]))
        if transition.terminated or transition.truncated or not self.config.store_at_episode_end:
            self.replay.add(torch.cat(self.episode))
            self.episode.clear()

    def update(self) -> Metrics:
        config = self.config
        if len(self.replay) < config.random_steps:
            return {}
        metrics: Metrics = {}

        # SAC learns after every decision, once the first rollouts are there.
        if self.clock > 0 and len(self.replay) >= config.min_transitions:
            metrics |= self.learn()

        # Every so often, the model is refitted and adds fresh rollouts to its buffer.
        if self.uses_model and self.clock % config.refit_every == 0:
            with self.context.timed("model_fit"):
                metrics |= self.fit_model()
            with self.context.timed("rollouts"):
                epoch = self.clock // config.epoch_length
                metrics |= self.roll_out(config.rollout_length(epoch))

        self.clock += 1
        return metrics

    def fit_model(self) -> Metrics:
        fit = self.trainer.fit(self.config.model_max_passes)
        self.terminated.fit(self.replay)
        return {"model_holdout_mse": fit.holdout_errors[self.model.elites].mean(), "model_passes": fit.passes}

    @torch.no_grad()
    def roll_out(self, length: int) -> Metrics:
        """Branches rollouts from real states into the model buffer. Reaching `length` is not a termination."""
        self.model_replay.resize(self.config.model_buffer_size(length))
        starts = self.replay.sample(self.config.rollouts)
        obs = Batch.from_rows(starts, self.context.obs_dim).obs
        steps_taken = 0
        for depth in range(length):
            action = self._sample_actions(obs)
            reward, next_obs = self.model.step(obs, action, self.context.rng)
            terminated = self.terminated(next_obs)
            step = ImaginedStep(obs, action, reward, next_obs, terminated, depth, self.model)
            reward = self.imagined_reward(step)
            survivors = self.survivors(step)
            _check_hooks(step, reward, survivors)
            self.model_replay.add(Batch(obs, action, reward, next_obs, terminated.float()).rows())
            steps_taken += len(obs)

            self.context.wait()  # selecting the survivors reads their number back from the device
            obs = next_obs[survivors & ~terminated]
            if not len(obs):
                break
        return {"rollout_length": length, "rollout_length_reached": steps_taken / self.config.rollouts}

    def imagined_reward(self, step: ImaginedStep) -> Tensor:
        """Returns the reward that is stored for each rollout's step. MBPO takes the model's own."""
        return step.reward

    def survivors(self, step: ImaginedStep) -> Tensor:
        """Returns a Boolean for each rollout, which says whether it may go on. A terminated one never does.

        A step is stored whether or not its rollout goes on, and stopping a rollout does not make its step terminal.
        """
        return ~step.terminated

    def _sample_actions(self, obs: Tensor) -> Tensor:
        actions = []
        for block in in_blocks(obs):
            noise = self.context.randn(len(block), self.context.action_dim)
            actions.append(self.actor.action(block, noise))
        return torch.cat(actions)

    def sample(self, updates: int) -> Tensor:
        """Mixes real and imagined rows in each of SAC's batches."""
        if not self.uses_model:
            return super().sample(updates)
        real_rows = int(self.config.batch_size * self.config.real_ratio)
        imagined = self.model_replay.sample(updates, self.config.batch_size - real_rows)
        real = self.replay.sample(updates, real_rows)
        return torch.cat([real, imagined], dim=1)

    def predict(self, obs: Tensor, actions: Tensor) -> Tensor:
        if not self.uses_model:
            return super().predict(obs, actions)
        return self.model.predict(obs, actions)

    def forecast(self, decisions: int) -> Forecast:
        config = self.config
        if not self.uses_model:
            return super().forecast(decisions)
        seconds_per_example = self.trainer.seconds_per_example()
        seconds_per_rollout_step = self.context.seconds_per_call(lambda: self.roll_out(1))
        passes = min(_TYPICAL_PASSES, config.model_max_passes or _TYPICAL_PASSES)

        seconds = 0.0
        length = 0
        for clock in range(0, decisions - config.random_steps, config.refit_every):
            examples = min(config.random_steps + clock, config.buffer_size)
            holdout = min(HOLDOUT_SHARE * examples, MAX_HOLDOUT)
            # A held-out example only costs a forward pass, which is a third of a training step.
            seconds += passes * (examples - holdout * 2 / 3) * seconds_per_example
            length = config.rollout_length(clock // config.epoch_length)
            seconds += length * seconds_per_rollout_step

        memory = config.model_buffer_size(length) * self.model_replay.row_bytes + self.trainer.optimiser.nbytes
        sac = super().forecast(decisions)
        return Forecast(sac.seconds + seconds, sac.memory + memory)


def _check_hooks(step: ImaginedStep, reward: Tensor, survivors: Tensor) -> None:
    rows = step.reward.shape
    assert step.terminated.shape == rows, (step.terminated.shape, rows)
    if reward.shape != rows:
        raise ValueError(f"`imagined_reward` must return the shape {tuple(rows)}, and gave {tuple(reward.shape)}")
    if survivors.shape != rows or survivors.dtype != torch.bool:
        raise ValueError(f"`survivors` must return Booleans of the shape {tuple(rows)}")
