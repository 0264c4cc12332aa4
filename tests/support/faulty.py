"""Working agents with one planted bug each, all of a kind seen in public ports."""

import numpy as np
import torch

from mbbench.algos.mbpo import MBPO
from mbbench.algos.sac import SAC


class NoActorGradient(SAC):
    def actor_loss(self, q, log_prob):
        return super().actor_loss(q.detach(), log_prob)


class BlindWhenActing(SAC):
    def act(self, obs, state, explore):
        return super().act(obs / 255, state, explore)


class ShiftedActions(SAC):
    previous = None

    def observe(self, transition):
        super().observe(transition._replace(action=0 * transition.action if transition.first else self.previous))
        self.previous = transition.action


class ShiftedObservations(SAC):
    def observe(self, transition):
        super().observe(transition._replace(obs=transition.next_obs))


class FrozenTargets(SAC):
    def __init__(self, *args):
        super().__init__(*args)
        self._target_weights = self._target_weights.clone()


class IgnoresTermination(SAC):
    def observe(self, transition):
        super().observe(transition._replace(terminated=False))


class RollsOutPastTheEnd(MBPO):
    def __init__(self, *args):
        super().__init__(*args)
        self.terminated.rule = lambda next_obs: torch.zeros(len(next_obs), dtype=torch.bool)


class TimeLimitIsTerminal(SAC):
    def observe(self, transition):
        super().observe(transition._replace(terminated=transition.terminated or transition.truncated))


class ScalesTwice(SAC):
    def act(self, obs, state, explore):
        action, state = super().act(obs, state, explore)
        return self.context.action_middle.numpy() + self.context.action_radius.numpy() * action, state


class Unseeded(SAC):
    def act(self, obs, state, explore):
        action, state = super().act(obs, state, explore)
        return np.random.default_rng().normal(action, 0.01), state


class LearnsFromEvaluation(SAC):
    checkpointed = (*SAC.checkpointed, "last_action")
    last_action = 0.0

    def act(self, obs, state, explore):
        self.last_action = 0.9 * super().act(obs, state, explore)[0] + 0.1 * self.last_action
        return self.last_action, None


class ForgetsItsOptimiser(SAC):
    checkpointed = tuple(name for name in SAC.checkpointed if name != "policy_optimiser")
