"""The probabilistic ensemble of PETS and MBPO, and MBPO's way of fitting it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mbbench.algos.agent import Checkpointed
from mbbench.algos.capture import Captured, fusable
from mbbench.algos.context import Context
from mbbench.algos.networks import MLP, in_blocks, truncated_normal
from mbbench.algos.optim import Adam, minimise
from mbbench.algos.replay import Batch, Replay

HOLDOUT_SHARE, MAX_HOLDOUT = 0.2, 5000
IMPROVEMENT, PATIENCE = 0.01, 5


class Scaler(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("std", torch.ones(size))

    def fit(self, x: Tensor) -> None:
        # In float32 a constant column has a tiny deviation, not none, and would be blown up.
        std, mean = torch.std_mean(x.double(), dim=0, correction=0)
        self.mean.copy_(mean)
        self.std.copy_(std.where(std >= 1e-12, 1.0))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.std


class Ensemble(nn.Module):
    """Each member maps [s, a] to a diagonal Gaussian over [r, s' - s]."""

    elites: Tensor

    def __init__(
        self, obs_dim: int, action_dim: int, hidden: Sequence[int], members: int, elites: int, rng: torch.Generator
    ) -> None:
        super().__init__()
        self.obs_dim, self.members = obs_dim, members
        inputs, outputs = obs_dim + action_dim, obs_dim + 1
        self.scaler = Scaler(inputs)
        self.net = MLP([inputs, *hidden, 2 * outputs], rng, members, activation=F.silu, init=truncated_normal)
        self.max_log_var = nn.Parameter(torch.full((outputs,), 0.5))
        self.min_log_var = nn.Parameter(torch.full((outputs,), -10.0))
        self.register_buffer("elites", torch.arange(elites))

    def forward(self, inputs: Tensor, member: int | None = None) -> tuple[Tensor, Tensor]:
        """The mean and the log-variance, which is held softly between two learned bounds."""
        mean, log_var = self.net(self.scaler(inputs), member).chunk(2, dim=-1)
        log_var = self.max_log_var - F.softplus(self.max_log_var - log_var)
        return mean, self.min_log_var + F.softplus(log_var - self.min_log_var)

    def examples(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The inputs and targets in rows of replay."""
        batch = Batch.from_rows(rows, self.obs_dim)
        targets = torch.cat([batch.reward.unsqueeze(-1), batch.next_obs - batch.obs], dim=-1)
        return torch.cat([batch.obs, batch.action], dim=-1), targets

    @fusable
    def loss(self, rows: Tensor, counted: Tensor) -> Tensor:
        """`rows` is (members, batch, row). `counted` is False for the padding that fills a short last batch."""
        inputs, targets = self.examples(rows)
        mean, log_var = self(inputs)
        errors = ((mean - targets).square() * (-log_var).exp() + log_var).mean(-1)
        return (errors * counted).sum() / counted.sum() + 0.01 * (self.max_log_var - self.min_log_var).sum()

    @torch.no_grad()
    def squared_error(self, rows: Tensor) -> Tensor:
        """Each member's mean squared error."""
        sums = [(self(x)[0] - y).square().mean(-1).sum(-1) for x, y in map(self.examples, in_blocks(rows))]
        return torch.stack(sums).sum(0) / len(rows)

    @torch.no_grad()
    def step(self, obs: Tensor, action: Tensor, rng: torch.Generator) -> tuple[Tensor, Tensor]:
        """Draws the reward and the next observation. Each row picks an elite, and only that one is evaluated."""
        inputs = torch.cat([obs, action], dim=-1)
        choice = torch.randint(len(self.elites), (len(obs),), generator=rng, device=obs.device)
        draws = torch.randn(len(obs), self.obs_dim + 1, generator=rng, device=obs.device)
        groups = choice.argsort(stable=True).split(choice.bincount(minlength=len(self.elites)).tolist())
        for member, group in zip(self.elites.tolist(), groups, strict=True):
            for block in in_blocks(group):
                mean, log_var = self(inputs[block], member)
                draws[block] = mean + (0.5 * log_var).exp() * draws[block]
        return draws[:, 0], obs + draws[:, 1:]


class Fit(NamedTuple):
    passes: int
    holdout_errors: Tensor
    """Each member's, after the fit."""


def improved(best: Tensor, score: Tensor) -> Tensor:
    return best - score > IMPROVEMENT * best.abs()


class EnsembleTrainer(Checkpointed):
    """Refits an ensemble to a replay buffer. The weights and Adam's state carry over from one fit to the next."""

    checkpointed = ("optimiser",)

    def __init__(
        self, model: Ensemble, replay: Replay, context: Context, lr: float, batch_size: int, decay: Sequence[float]
    ) -> None:
        self.model, self.replay, self.context, self.batch_size = model, replay, context, batch_size
        weights = [layer.get_parameter("weight") for layer in model.net.layers]
        self.optimiser = Adam(model.parameters(), lr, decay=dict(zip(weights, decay, strict=True)))
        # A pass lives on the device, at fixed addresses, so that its steps need nothing from the host.
        self._order = torch.empty(model.members, len(replay.storage), dtype=torch.int64, device=context.device)
        self._length = self._order.new_zeros(())
        self._cursor = self._order.new_zeros(batch_size)
        self._captured_step = Captured(self._step, context, changes=[*self.optimiser.tensors, self._cursor])

    def fit(self, max_passes: int = 0) -> Fit:
        """Trains until no member has improved for over `PATIENCE` passes, and gives each its best weights back."""
        model, rng, device = self.model, self.context.rng, self.context.device
        shuffled = torch.randperm(len(self.replay), generator=rng, device=device)
        held_out = min(int(HOLDOUT_SHARE * len(shuffled)), MAX_HOLDOUT)
        holdout, training = self.replay.storage[shuffled[:held_out]], shuffled[held_out:]
        model.scaler.fit(model.examples(self.replay.storage[training])[0])
        bootstrap = training[torch.randint(len(training), (model.members, len(training)), generator=rng, device=device)]

        weights = [parameter.detach() for parameter in model.net.parameters()]
        best_weights = [weight.clone() for weight in weights]
        best = torch.full((model.members,), 1e10, device=device)
        passes = stale = 0
        while stale <= PATIENCE and (passes < max_passes or not max_passes):
            self.train_pass(bootstrap)
            score = model.squared_error(holdout)
            better = improved(best, score)
            best = score.where(better, best)
            best_weights = [
                new.where(better[:, None, None], old) for new, old in zip(weights, best_weights, strict=True)
            ]
            bootstrap = bootstrap.gather(1, torch.rand(bootstrap.shape, generator=rng, device=device).argsort(dim=1))
            self.context.wait()
            passes, stale = passes + 1, 0 if better.any() else stale + 1

        for weight, snapshot in zip(weights, best_weights, strict=True):
            weight.copy_(snapshot)
        errors = model.squared_error(holdout)
        model.elites.copy_(errors.argsort(stable=True)[: len(model.elites)])
        return Fit(passes, errors)

    def train_pass(self, order: Tensor) -> None:
        """Takes each member through its own row of `order`, which holds indices into the replay buffer."""
        length = order.shape[1]
        self._order[:, :length] = order
        self._length.fill_(length)
        torch.arange(self.batch_size, out=self._cursor)
        self._captured_step(times=-(-length // self.batch_size))

    def _step(self) -> Tensor:
        indices = self._order.index_select(1, self._cursor % self._length)
        loss = self.model.loss(self.replay.storage[indices], self._cursor < self._length)
        minimise(loss, self.optimiser)
        self._cursor += self.batch_size
        return loss.detach()
