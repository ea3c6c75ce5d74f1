"""Bad input gets an error that names the cause, and nothing is lost."""

import re

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from sb3_irl import IRL
from tests.problems import Faulty, Reach, Rescaled, Sampled, tiny, weights


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("dt", 0),
        ("dt", float("nan")),
        ("dt", "fast"),
        ("max_rate", -1),
        ("max_rate", 0),
        ("max_rate", [1, 2, 3]),
        ("max_rate", 1e-9),
        ("delay", 1.5),
        ("delay", -1),
        ("delay", 101),
        ("delay", True),
        ("smoothness", -0.1),
        ("noise_correlation", 1),
        ("warmup_std", -1),
        ("gamma", 1.1),
        ("n_steps", 0),
        ("batch_size", 0),
        ("learning_rate", -1),
        ("ent_coef", "auto_x"),
        ("preset", "Paper"),
        ("timing", "late"),
        ("terms", "td"),
        ("smothness", 2),
    ],
)
def test_a_bad_option_is_named_with_its_value(name, value):
    with pytest.raises((ValueError, TypeError), match=f"{name}.*{re.escape(repr(value))}"):
        tiny(Sampled(), **{name: value})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"use_sde": True}, "already smooth"),
        ({"sde_sample_freq": 4}, "already smooth"),
        ({"smothness": 1}, "Did you mean smoothness"),
        ({"terms": {"tdd": 1}}, "'tdd'"),
        ({"policy_kwargs": {"net_arc": [8]}}, "Did you mean net_arch"),
        ({"policy_kwargs": {"net_arch": {"pi": [8], "vf": [8]}}}, "'qf'"),
        ({"policy_kwargs": {"dt": 0.1}}, "pass it to IRL"),
        ({"policy_kwargs": {"activation_fn": "relu"}}, "activation_fn"),
        ({"policy": SAC.policy_aliases["MlpPolicy"]}, "IRLPolicy"),
        ({"env": Sampled(spaces.Box(-1, 1, (65,))), "diffusion": "full"}, "diffusion='diagonal'"),
        ({"env": "CartPole-v1", "max_rate": 1}, "continuous actions"),
        ({"env": Reach(), "policy": "MultiInputPolicy", "storage": "bernoulli"}, "storage='uniform'"),
        ({"env": make_vec_env("Pendulum-v1", 2), "preset": "paper"}, "train_freq"),
        ({"env": VecFrameStack(VecNormalize(make_vec_env("Pendulum-v1")), 2)}, "VecNormalize outermost"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_at_construction_names_the_remedy(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tiny(**options)


@pytest.mark.parametrize(
    ("space", "remedy"),
    [
        (spaces.Box(-np.inf, np.inf, (1,)), "real limits"),
        (spaces.Box(0, np.finfo(np.float32).max, (1,)), "real limits"),
        (spaces.Discrete(3), "ActionWrapper"),
        (spaces.MultiDiscrete([2, 2]), "ActionWrapper"),
        (spaces.Dict({"a": spaces.Discrete(2)}), "ActionWrapper"),
    ],
)
def test_unsupported_actions(space, remedy):
    with pytest.raises(ValueError, match=remedy):
        tiny(Sampled(action_space=space))


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(("field", "at"), [("observation", 0), ("observation", 15), ("observation", 20), ("reward", 15)])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_value_that_is_not_finite_is_refused_and_leaves_no_trace(field, at, value, normalize):
    env = DummyVecEnv([Sampled, lambda: Faulty(Sampled(), field, value, at)])
    model = tiny(VecNormalize(env) if normalize else env)
    with pytest.raises(ValueError, match=f"{field} of environment 1"):
        model.learn(100)
    assert model.replay_buffer.pos == max(at - 1, 0)
    model.learn(60, reset_num_timesteps=False)
    assert np.isfinite(weights(model)).all() and np.isfinite(model.replay_buffer.next_observations).all()


def test_predict_refuses_bad_input_and_keeps_its_memory():
    model, twin, good = tiny(), tiny(), np.ones(3)
    for each in (model, twin):
        each.predict(good, deterministic=True)
    for arguments, message in [
        ((np.array([0, np.nan, 0]),), r"observation of environment 0.*index \[1\]"),
        ((np.array([0, 1e300, 0]),), "observation of environment 0"),
        ((np.ones(4),), "shape"),
        (((good, {}),), "tuple"),
        ((good, (np.zeros((1, 2)),)), r"state.*\(1, 2\)"),
        ((good, (np.full((1, 1), np.nan),)), "state"),
        ((good, None, np.ones(3)), "episode_start"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(*arguments)
    assert model.predict(good, deterministic=True)[0] == twin.predict(good, deterministic=True)[0]


def test_a_learning_rate_of_one_stays_finite():
    assert np.isfinite(weights(tiny(learning_rate=1).learn(200))).all()


def test_divergence_names_the_network_and_spares_the_weights():
    model = tiny(learning_rate=1e6, policy_kwargs={"optimizer_class": torch.optim.SGD})
    with pytest.raises(ValueError, match=r"(critic|estimator|actor) network .* diverged"):
        model.learn(200)
    assert np.isfinite(weights(model)).all()
    assert model.action_space.contains(model.predict(np.ones(3))[0])


def test_constant_and_late_features_and_zero_rewards_stay_finite():
    env = Rescaled(gym.make("Pendulum-v1"), scale=np.array([1.0, 1, 0]), reward_scale=0)
    model = tiny(env).learn(100)
    env.scale, env.reward_scale = np.array([1, 1, 1e6]), 1e6
    model.learn(100, reset_num_timesteps=False)
    assert np.isfinite(weights(model)).all()
    assert max(abs(value) for name, value in model.logger.name_to_value.items() if name.endswith("_loss")) < 1e4


def test_a_missing_environment_is_named():
    with pytest.raises(ValueError, match="env=None"):
        IRL("MlpPolicy", None)
