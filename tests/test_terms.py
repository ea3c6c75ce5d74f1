"""The named terms and the presets."""

from functools import partial

import numpy as np
import pytest
import torch
from pytest import approx
from stable_baselines3.common.logger import configure

from sb3_irl import IRL
from sb3_irl.config.options import TERMS
from tests.problems import Counter, Sampled, tiny


@pytest.mark.parametrize("plant", [{}, {"preset": "paper"}, {"max_rate": 3}], ids=str)
@pytest.mark.parametrize("term", TERMS)
def test_each_term_moves_its_own_network_alone(term, plant):
    terms = dict.fromkeys(TERMS, 0) | {term: 1}
    no_decay = {"optimizer_class": torch.optim.SGD}
    model = tiny(Sampled(), terms=terms, lipschitz_bound=0, policy_kwargs=no_decay, learning_starts=30, **plant).learn(30)
    if term in ("forecast", "imitation"):  # these wait for experience, and for a lesson
        model.experience, model._lesson = 9_000, (9_000, False)
    networks = model.policy.networks
    parts = {name: list(getattr(networks, name).parameters()) for name in ("actor", "estimator", "critic")}
    parts["temperature"] = [networks.log_temperature]
    before = {name: [parameter.clone() for parameter in part] for name, part in parts.items()}
    model.train(gradient_steps=2, batch_size=64)
    unmoved = partial(torch.allclose, rtol=3e-7, atol=0)  # weights are brought back to length 1, which rounds them
    moved = {name for name, part in parts.items() if not all(map(unmoved, part, before[name], strict=True))}
    idle = (term == "range" and model.increment != "euler") or (term == "imitation" and model.timing == "previous")
    assert moved == (set() if idle else {term if term == "temperature" else TERMS[term]})


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_every_term_works_under_either_preset_and_is_logged(preset, tmp_path):
    model = tiny(Sampled(), preset=preset, terms=dict.fromkeys(TERMS, 0.5), n_steps=2, timing="current").learn(30)
    model.experience, model._lesson, model._share_held = 5_000, (5_000, False), lambda: 1
    model.set_logger(configure(str(tmp_path), ["csv"]))
    model.learn(60, log_interval=1)
    last = np.genfromtxt(tmp_path / "progress.csv", delimiter=",", names=True, deletechars="")[-1]
    assert all(np.isfinite(last[f"train/{term}_loss"]) for term in TERMS)
    assert 0 < last["rollout/roughness"] < 1


def test_logged_roughness_is_that_of_the_actions_sent():
    env = Sampled()
    model = tiny(env, learning_starts=100).learn(40, log_interval=None)
    logger = model.logger
    logger.dump = lambda step: None
    model.dump_logs()
    assert logger.name_to_value["rollout/roughness"] == approx(np.abs(np.diff(env.episodes[:4], axis=1)).mean(), rel=1e-4)


def test_the_paper_preset_has_the_papers_values_unless_overridden():
    model = IRL("MlpPolicy", "CartPole-v1", preset="paper")
    assert (model.dt, model.gamma) == approx((0.02, 0.6**0.02))
    assert (model.terms["score"], model.terms["generator"], model.tau) == (0.1, 1, 1)
    other = IRL("MlpPolicy", "CartPole-v1", preset="paper", dt=0.05, diffusion="diagonal", terms={"score": 0})
    assert (other.gamma, other.diffusion) == (approx(0.974782), "diagonal")
    assert (other.terms["score"], other.terms["generator"]) == (0, 1)


def test_the_paper_preset_updates_after_each_episode():
    model, seen = tiny(Sampled(), preset="paper", learning_starts=0, update_ratio=None), []
    model.learn(30, callback=lambda *_: seen.append(model._n_updates) or True)
    assert seen == [0] * 10 + [5] * 10 + [10] * 10


def test_the_papers_timing_acts_on_the_previous_observation():
    model = tiny(Sampled(), preset="paper")
    near, far = np.zeros(3), np.ones(3)

    def second_action(first, second):
        action, state = model.predict(first, episode_start=True, deterministic=True)
        assert not action.any()
        return model.predict(second, state, deterministic=True)[0].tolist()

    assert second_action(near, near) == second_action(near, far) != second_action(far, near)


def test_bernoulli_storage_favours_high_rewards_and_its_weights_undo_that():
    model = tiny(Counter(2), storage="bernoulli", gradient_steps=0, buffer_size=5_000).learn(3_000)
    buffer = model.replay_buffer
    rewards, weights = buffer.rewards[: buffer.pos], buffer.weights[: buffer.pos]
    assert rewards.mean() == approx((0.3 * 1 + 0.9 * 2) / 1.2, abs=0.04)
    assert np.average(rewards, weights=weights) == approx(1.5, abs=0.04)


@pytest.mark.parametrize(("terminates", "n_steps"), [(True, 1), (True, 3), (False, 1), (False, 3)])
def test_time_limits_bootstrap_and_terminations_do_not(terminates, n_steps):
    """Steps pay 1 and then 2. After a time limit the chain goes on in the state 2, which is never left in the data."""
    options = {"gamma": 0.5, "smoothness": 0, "ent_coef": 0, "tau": 0.2, "terms": {"collocation": 0}, "batch_size": 64}
    model = tiny(Counter(2, terminates), n_steps=n_steps, **options).learn(500)
    policy = model.policy
    with torch.no_grad():
        states, still = policy.encoder([torch.tensor([[0.0], [1.0], [2.0]])]), torch.zeros(3, 1)
        scaled = policy.critic(states, policy.actor.step(states, still, model.options.h)).amin(0)
    ledger = model._learner.ledger(model.options)
    first, second, beyond = (scaled / ledger.gain + ledger.baseline).tolist()
    assert second == approx(2 if terminates else 2 + 0.5 * beyond, abs=0.2)
    assert first == approx(1 + 0.5 * second, abs=0.2)


@pytest.mark.parametrize(
    ("options", "horizons"),
    [({"dt": 0.01}, [40, 150, 200]), ({"dt": 5}, [40, 100, 100]), ({"dt": 0.01, "gamma": 0.995}, [200] * 3)],
)
def test_only_the_default_horizon_grows(options, horizons):
    model = tiny(**options).learn(24)
    for experience, horizon in zip([100, 30_000, 90_000], horizons, strict=True):
        model.experience = experience
        model.train(1, 16)
        assert model.logger.name_to_value["train/gamma"] == approx(1 - 1 / horizon)


@pytest.mark.parametrize(("updates", "length"), [(0, 100), (50_000, 1_000)])
def test_the_acting_average_lengthens_with_the_updates(updates, length):
    model = tiny(learning_rate=1e-12).learn(24)
    average, actor = (net.net.bias1 for net in (model.policy.networks.actor_average, model.policy.actor))
    average.copy_(actor.detach() + 1)
    model._n_updates = updates
    model.train(1, 16)
    assert 1 - (average - actor).mean().item() == approx(1 / length, rel=0.01)
