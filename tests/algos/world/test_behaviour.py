"""The actor and the critic: where ports have run, shown falling losses, and never learned."""

import pytest
import torch
from torch import tensor

from mbbench.algos.world.behaviour import Dream

from helpers import as_bytes, filled, reseeded

BOTH = ["dreamer", "dreamerv2"]


def dream_of(agent, terminal=0.0):
    starts = torch.randn(6, agent.model.rssm.size, generator=torch.Generator().manual_seed(1))
    starts = starts.to(agent.behaviour.actor.layers[0].weight.dtype)
    return reseeded(agent, agent.behaviour.imagine, agent.model, starts, torch.full((6,), terminal))


def by_hand(agent, second, skipped=0, values=(10.0, 20, 30, 40)):
    """Losses of four states with given rewards, values and discounts, after `skipped` that must not count."""
    column = lambda *numbers: tensor([0.3] * skipped + list(numbers))[:, None]  # noqa: E731
    behaviour, steps = agent.behaviour, 3 + skipped
    behaviour.config = behaviour.config.model_copy(update={"return_lambda": 0.75})
    behaviour.values = lambda critic, states: states[None, ..., 0]
    zeros = torch.zeros(steps, 1, 2)
    actions = zeros[..., :1]
    return behaviour.losses(
        Dream(column(*values)[..., None], column(1.0, 2, 3, 4), column(0.9, second, 0.5, 0.7), actions, zeros, actions)
    )[0]


@pytest.mark.parametrize(
    ("second", "v1", "v2", "critic"), [(0.8, -18.798333, -21.25, 23.7570375), (0, -2.883333, -11.35, 50.25375)]
)
def test_the_losses_of_a_trajectory_worked_by_hand(second, v1, v2, critic):
    for agent, skipped, actor in (
        (filled("dreamer"), 1, v1),
        (filled("dreamer", include_start=True), 0, v1),
        (filled("dreamerv2", entropy_scale=0), 0, v2),
    ):
        losses = by_hand(agent, second, skipped)
        assert (losses["actor"].item(), losses["critic"].item()) == pytest.approx((actor, critic))


def test_reinforce_scores_an_action_by_the_next_return_less_the_slow_value():
    agent = filled("dreamerv2", entropy_scale=0, actor_gradient="reinforce")
    log_prob = agent.behaviour.policy.log_prob(torch.zeros(2), torch.zeros(1)).item()
    expected = -log_prob * ((21.8 - 10) + 0.9 * (23 - 20)) / 2
    assert by_hand(agent, 0.8)["actor"].item() == pytest.approx(expected)
    mixed = by_hand(filled("dreamerv2", entropy_scale=0, actor_gradient="both"), 0.8)["actor"].item()
    assert mixed == pytest.approx(0.9 * expected - 2.125)


def test_entropy_is_rewarded():
    with_entropy = by_hand(filled("dreamerv2", entropy_scale=2), 0.8)["actor"].item()
    assert with_entropy == pytest.approx(-21.25 - 2 * 0.685978 * 1.9 / 2)
    agent = filled("dreamer", include_start=True, temperature=2)
    bonus = -2 * agent.behaviour.policy.log_density(torch.zeros(2), torch.zeros(1)).item()
    plain = by_hand(filled("dreamer", include_start=True), 0)["actor"].item()
    assert by_hand(agent, 0)["actor"].item() == pytest.approx(plain - 0.9 * bonus / 3)  # none after the terminal


@pytest.mark.parametrize(("spread", "rises"), [(-12.0, True), (-4.5, False)])
def test_a_learned_temperature_rises_while_entropy_is_short(spread, rises):
    agent = filled("dreamer", temperature=0.5, learn_temperature=True)
    agent.behaviour.actor.layers[-1].bias.data[0, 1] = spread
    agent.learn()
    assert (agent.behaviour.log_temperature[0].exp() > 0.5) == rises


def test_the_lesser_of_twin_critics_counts_and_both_learn_from_the_targets():
    agent = filled("dreamer", critics=2, target_every=5, continuation=False, gamma=0.5, return_lambda=0, horizon=2)
    with torch.no_grad():
        for network, values in ((agent.behaviour.critic, [7.0, 3]), (agent.behaviour.target, [2.0, 8])):
            network.layers[-1].weight.zero_()
            network.layers[-1].bias.copy_(tensor(values).view(2, 1, 1))
    dream = dream_of(agent)
    losses, _ = agent.behaviour.losses(dream._replace(rewards=torch.ones_like(dream.rewards)))
    assert (losses["actor"].item(), losses["critic"].item()) == pytest.approx((-2.5, (5**2 + 1**2) / 2))


@pytest.mark.parametrize("algo", BOTH)
@pytest.mark.parametrize("only", ["reward", "value"])
def test_every_actor_weight_gets_a_gradient_through_the_dynamics(algo, only):
    agent = filled(algo, continuation=False, **{"entropy_scale": 0} if algo == "dreamerv2" else {})
    silenced = agent.model.reward_head if only == "value" else agent.behaviour.target or agent.behaviour.critic
    silenced.layers[-1].weight.data.zero_()
    loss = agent.behaviour.losses(dream_of(agent))[0]["actor"]
    assert all(g.isfinite().all() and g.abs().max() > 0 for g in agent.behaviour.optimisers["actor"].gradients(loss))


@pytest.mark.parametrize("algo", BOTH)
def test_that_gradient_matches_finite_differences(algo):
    agent = filled(algo, classes=0, continuation=False)
    actor = agent.behaviour.actor
    actor.layers[0].weight.data.zero_()  # its inputs carry no gradient, so they must not move either
    bias = actor.layers[-1].bias
    bias.data[0, 1] = -4

    def loss(shift):
        bias.data[0, 0] = shift
        return agent.behaviour.losses(dream_of(agent))[0]["actor"]

    gradient = torch.autograd.grad(loss(0), bias)[0][0, 0].item()
    assert gradient == pytest.approx((loss(0.02) - loss(-0.02)).item() / 0.04, rel=0.01)


@pytest.mark.parametrize("algo", BOTH)
def test_a_dream_has_the_horizons_steps_and_starts_with_the_true_discount(algo):
    agent = filled(algo, horizon=15)
    dream = dream_of(agent, terminal=1.0)
    assert (len(dream.states), len(dream.actions)) == (16, 15)
    assert (dream.discounts[0] == 0).all() and (dream.discounts[1:] > 0).all()
    if algo == "dreamer":
        assert agent.behaviour.losses(dream)[0] == {"actor": 0, "critic": 0}
        unaware = filled(algo, continuation=False)
        assert unaware.behaviour.losses(dream_of(unaware, terminal=1.0)) == unaware.behaviour.losses(dream_of(unaware))


@pytest.mark.parametrize("algo", BOTH)
def test_a_constant_reward_drives_the_value_to_its_sum(algo):
    agent = filled(algo, gamma=0.7, continuation=False, critic_lr=0.03, target_every=1)
    starts = agent.model.loss(agent.batch)[1].flatten(0, 1)
    for _ in range(150):
        agent.behaviour.learn(agent.model, starts, torch.zeros(len(starts)), lambda s, a: 1 + 0 * s[..., 0])
    states = agent.behaviour.imagine(agent.model, starts, torch.zeros(len(starts))).states[1:-1]
    assert agent.behaviour.critic.of(states).mean((1, 2)).tolist() == pytest.approx([1 / 0.3] * 2, rel=0.05)


@pytest.mark.parametrize("algo", BOTH)
def test_no_gradient_leaks_between_the_model_the_actor_and_the_critic(algo):
    whole, model_only = filled(algo), filled(algo)
    model_only.dream = lambda states: {}
    whole.learn(), model_only.learn()
    assert as_bytes(whole.model.state_dict()) == as_bytes(model_only.model.state_dict())
    before = {name: as_bytes(optimiser.flat) for name, optimiser in whole.optimisers().items()}
    whole.behaviour.optimisers["critic"].lr, whole.behaviour.optimisers["critic"].decay = 0, 0
    whole.dream(whole.model.loss(whole.batch)[1])
    assert [name for name, optimiser in whole.optimisers().items() if as_bytes(optimiser.flat) != before[name]] == [
        "actor"
    ]


@pytest.mark.parametrize(("algo", "model_moved"), [("dreamer", False), ("dreamerv2", True)])
def test_imagination_starts_from_the_models_own_pass_before_or_after_it_moves(algo, model_moved):
    agent, passes, seen = filled(algo), [], []
    observe = agent.model.rssm.observe
    agent.model.rssm.observe = lambda *rows: passes.append(observe(*rows)) or passes[-1]
    agent.behaviour.learn = lambda model, starts, terminal: seen.extend([starts, agent.model_optimiser.steps > 0]) or {}
    agent.learn()
    ((states, _),) = passes
    assert torch.equal(seen[0], states.flatten(0, 1)) and seen[1] == model_moved


def test_the_slow_critic_is_copied_after_the_first_update_and_then_at_its_interval():
    agent, equal = filled("dreamerv2", target_every=3), []
    for _ in range(8):
        equal.append(torch.equal(agent.behaviour.target_weights, agent.behaviour.optimisers["critic"].flat))
        agent.learn()
    assert equal == [False, True, False, False, True, False, False, True]


def test_the_saturation_penalty_pulls_the_mean_back():
    agent = filled("dreamerv2", saturation_penalty=1.0)
    bias = agent.behaviour.actor.layers[-1].bias
    bias.data[0, 0] = 20
    metrics = dict(zip(reversed(agent.learn().tolist()), reversed(agent._metric_names), strict=True))
    assert metrics[1.0] == "saturated"
    assert agent.behaviour.optimisers["actor"].gradient.max() > 30
