"""A termination rule learned from real transitions, for tasks that bring none."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mbbench.algos.agent import Checkpointed
from mbbench.algos.context import Context
from mbbench.algos.dynamics import Scaler
from mbbench.algos.networks import MLP, in_blocks
from mbbench.algos.optim import Adam, minimise
from mbbench.algos.replay import Batch

_STEPS, _HALF_BATCH = 300, 128


class LearnedTermination(Checkpointed):
    """A classifier on the next observation. Until it has seen both outcomes, it predicts the one that it has seen."""

    checkpointed = ("classifier", "optimiser", "terminal_share")

    def __init__(self, context: Context) -> None:
        self.context = context
        self.scaler = Scaler(context.obs_dim)
        self.classifier = nn.Sequential(self.scaler, MLP([context.obs_dim, 64, 64, 1], context.rng)).to(context.device)
        self.optimiser = Adam(self.classifier.parameters(), lr=3e-3)
        self.terminal_share = 0.0

    def fit(self, data: Batch) -> None:
        classes = data.next_obs[data.terminated == 0], data.next_obs[data.terminated == 1]
        self.terminal_share = len(classes[1]) / len(data.next_obs)
        if self.terminal_share in (0, 1):
            return
        self.scaler.fit(data.next_obs)
        # Terminals are rare, so batches hold as many of each class; `__call__` takes that bias out again.
        labels = torch.arange(2.0, device=self.context.device).repeat_interleave(_HALF_BATCH)
        for _ in range(_STEPS):
            logits = self.classifier(torch.cat([self._draw(rows) for rows in classes])).squeeze(-1)
            minimise(F.binary_cross_entropy_with_logits(logits, labels), self.optimiser)

    @torch.no_grad()
    def __call__(self, next_obs: Tensor) -> Tensor:
        if self.terminal_share in (0, 1):
            return torch.full_like(next_obs[:, 0], self.terminal_share, dtype=torch.bool)
        logits = torch.cat([self.classifier(block) for block in in_blocks(next_obs)]).squeeze(-1)
        return logits + math.log(self.terminal_share / (1 - self.terminal_share)) > 0

    def _draw(self, rows: Tensor) -> Tensor:
        return rows[torch.randint(len(rows), (_HALF_BATCH,), generator=self.context.rng, device=rows.device)]
