"""What works with SAC works with IRL."""

import subprocess
import sys
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback, StopTrainingOnMaxEpisodes
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize
from torch import nn

from sb3_irl import IRL
from tests.problems import Counter, Extractor, Reach, Sampled, agitate, sample_paths, tiny, weights

IMAGE = spaces.Box(0, 255, (36, 36, 3), np.uint8)
OBSERVATIONS = {
    "float64": spaces.Box(-1, 1, (3,), np.float64),
    "matrix": spaces.Box(-1, 1, (2, 3)),
    "scalar": spaces.Box(-1, 1, ()),
    "discrete": spaces.Discrete(4),
    "multi-discrete": spaces.MultiDiscrete([2, 3]),
    "multi-binary": spaces.MultiBinary(3),
    "image": IMAGE,
    "dict": spaces.Dict({"camera": IMAGE, "joints": spaces.Box(-1, 1, (2,)), "mode": spaces.Discrete(3)}),
}
ACTIONS = {
    "float64": spaces.Box(0.1, 0.7, (2,), np.float64),
    "matrix": spaces.Box(-1, 1, (2, 3)),
    "uneven": spaces.Box(np.float32([2, -0.01]), np.float32([5, 100])),
    "zero-width": spaces.Box(np.array([0.1, -1]), np.array([0.1, 1]), dtype=np.float64),
    "integer": spaces.Box(-3, 3, (2,), np.int64),
    "two": spaces.Discrete(2),
    "two-from-5": spaces.Discrete(2, start=5),
}


def trains(model, steps=40, **arguments):
    before = weights(model)
    model.learn(steps, **arguments)
    assert np.isfinite(weights(model)).all() and (weights(model) != before).any()
    return model


@pytest.mark.parametrize("name", OBSERVATIONS)
def test_observation_spaces(name, tmp_path):
    space = OBSERVATIONS[name]
    policy = {"image": "CnnPolicy", "dict": "MultiInputPolicy"}.get(name, "MlpPolicy")
    model = trains(tiny(DummyVecEnv([lambda: Sampled(space)] * 2), policy, n_steps=3, buffer_size=100))
    model.save(tmp_path / "model")
    observation = space.sample()
    action, _ = model.predict(observation, deterministic=True)
    assert_array_equal(IRL.load(tmp_path / "model").predict(observation, deterministic=True)[0], action)
    assert_array_equal(model.controller()(observation), action)


@pytest.mark.parametrize("name", ACTIONS)
def test_action_spaces(name):
    space, env = ACTIONS[name], Sampled(action_space=ACTIONS[name])
    model = agitate(trains(tiny(env)))
    for _ in range(20):
        action, _ = model.predict(env.observation_space.sample())
        assert action.shape == space.shape and action.dtype == space.dtype and space.contains(action)
    assert model.predict(np.zeros((4, 3)))[0].shape == (4, *space.shape)
    assert len(np.unique(model.replay_buffer.actions[:40])) > 30  # the latent action, never a rounded one


class OwnBuffer(ReplayBuffer):
    pass


@pytest.mark.parametrize(
    "options",
    [
        {"train_freq": (1, "episode"), "gradient_steps": -1},
        {"train_freq": 4, "gradient_steps": 2, "target_update_interval": 3},
        {"learning_starts": 0, "batch_size": 1},
        {"buffer_size": 7, "n_steps": 10},
        {"gamma": 1},
        {"gamma": 0},
        {"ent_coef": 0.01},
        {"ent_coef": "auto_0.5", "target_entropy": "auto", "use_sde": False, "sde_sample_freq": -1},
        {"action_noise": OrnsteinUhlenbeckActionNoise(np.zeros(2), np.ones(2))},
        {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}, "n_steps": 3},
        {"replay_buffer_class": OwnBuffer, "n_steps": 3},
        {"replay_buffer_class": NStepReplayBuffer, "replay_buffer_kwargs": {"n_steps": 3}},
        {"storage": "bernoulli", "preset": "paper"},
        {"policy_kwargs": {"net_arch": {"pi": [8], "qf": [4, 4]}, "activation_fn": nn.ReLU, "n_critics": 5}},
        {"policy_kwargs": {"layer_norm": True}, "smoothness": 2},
        {"policy_kwargs": {"n_bins": 0, "n_critics": 2}},
        {"policy_kwargs": {"net_arch": [], "n_critics": 1, "share_features_extractor": False, "log_std_init": -3}},
        {"policy_kwargs": {"net_arch": None, "optimizer_class": torch.optim.RMSprop, "optimizer_kwargs": {"eps": 1e-5}}},
        {"policy_kwargs": {"features_extractor_class": Extractor}},
        {"device": "cpu", "dt": np.float32(0.01), "delay": np.int64(2), "max_rate": np.array([1, np.inf])},
    ],
    ids=lambda options: ",".join(options),
)
@pytest.mark.filterwarnings("ignore:n_steps=3 is ignored")
def test_sacs_options(options, tmp_path):
    trains(tiny(Sampled(), **options)).save(tmp_path / "model")
    trains(IRL.load(tmp_path / "model", Sampled()), 60)


def test_a_custom_extractor_learns_and_is_quiet_in_predict():
    model = tiny(Sampled(), policy_kwargs={"features_extractor_class": Extractor})
    before = model.policy.features_extractor.layers[0].weight.clone()
    model.learn(40)
    assert not torch.allclose(model.policy.features_extractor.layers[0].weight, before, atol=1e-4)
    assert_array_equal(*(model.predict(np.ones(3), episode_start=True, deterministic=True)[0] for _ in range(2)))


def test_vectorised_wrappers():
    trains(
        tiny(
            VecNormalize(VecFrameStack(make_vec_env("Pendulum-v1", 2), 3)),
            action_noise=NormalActionNoise(np.zeros(1), np.ones(1)),
        )
    )


def test_subprocesses_survive_the_search_for_dt():
    env = make_vec_env("MountainCarContinuous-v0", 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"})
    assert trains(tiny(env)).dt == 0.05
    env.close()


@pytest.mark.parametrize(
    ("env", "given", "dt"), [("Pendulum-v1", None, 0.05), ("CartPole-v1", None, 0.02), ("CartPole-v1", 0.1, 0.1)]
)
def test_dt_comes_from_the_environment_unless_given(env, given, dt):
    assert tiny(env, dt=given).dt == dt


def test_a_shorter_step_gives_smaller_increments():
    def size(dt):
        options = {"dt": dt, "gamma": 0.8**dt, "learning_starts": 0, "gradient_steps": 0, "noise_correlation": 0}
        model = tiny(Sampled(length=500), **options).learn(500)
        return np.abs(np.diff(model.replay_buffer.actions[:500], axis=0)).mean()

    assert size(0.0005) / size(0.005) == pytest.approx(10**-0.5, rel=0.25)


def test_her_waits_for_an_episode_and_takes_the_default_n_steps():
    model = tiny(VecNormalize(DummyVecEnv([Reach] * 2)), "MultiInputPolicy", replay_buffer_class=HerReplayBuffer)
    assert model.learn(48)._n_updates == 0  # past the warm-up, and one step short of an episode's end
    assert trains(model, 40, reset_num_timesteps=False)._n_updates == 40


def test_an_n_steps_that_the_buffer_cannot_give_is_not_ignored_silently():
    with pytest.warns(UserWarning, match="n_steps=3"):
        tiny(Reach(), "MultiInputPolicy", replay_buffer_class=HerReplayBuffer, n_steps=3)
    assert tiny(replay_buffer_class=NStepReplayBuffer, replay_buffer_kwargs={"n_steps": 4}).n_steps == 4


def test_schedules_logging_and_callbacks(tmp_path):
    model = tiny(Sampled(), learning_rate=lambda left: 1e-3 * left + 1e-5, tensorboard_log=str(tmp_path))
    trains(model, 50, progress_bar=True, callback=CheckpointCallback(25, str(tmp_path)))
    assert model.policy.optimizer.param_groups[0]["lr"] == pytest.approx(1e-5)
    assert list(tmp_path.glob("IRL_1/events*")) and IRL.load(tmp_path / "rl_model_25_steps").num_timesteps == 25


def test_explicit_values_get_no_head_start():
    model = tiny(Sampled(), learning_rate=1e-3, gradient_steps=2, update_ratio=None).learn(30)
    assert (model.policy.optimizer.param_groups[0]["lr"], model._n_updates) == (1e-3, 20)


def test_the_default_rate_cost_follows_the_entropys_weight():
    model = tiny(Sampled(), ent_coef=0.3).learn(30)
    assert model.logger.name_to_value["train/smoothness"] == pytest.approx(0.3 * 5 * 2)


def test_more_than_eight_environments_add_data_and_no_updates():
    models = [tiny(DummyVecEnv([Sampled] * n), learning_starts=None, update_ratio=None).learn(30 * n) for n in (8, 64)]
    assert models[0]._n_updates == models[1]._n_updates > 100
    assert tiny(DummyVecEnv([Sampled] * 64), learning_starts=0, update_ratio=0.5).learn(128)._n_updates == 64


def test_many_short_calls_learn_as_one_long_call():
    whole, pieces = tiny(learning_starts=100).learn(300), tiny(learning_starts=100)
    for _ in range(15):
        pieces.learn(20, reset_num_timesteps=False)
    assert_array_equal(weights(whole), weights(pieces))
    restarted = tiny(learning_starts=100)
    for _ in range(15):
        restarted.learn(20)
    assert restarted._n_updates == whole._n_updates == 200


def test_the_same_seed_gives_the_same_weights_in_another_process():
    script = (
        "import sys, torch; state = lambda: (torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled());"
        "before = state(); from tests.problems import tiny, weights; assert state() == before;"
        "assert 'rl_zoo3' not in sys.modules; print(weights(tiny().learn(60)).tolist())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == str(
        weights(tiny().learn(60)).tolist()
    )


class TestPredict:
    observation = np.ones(3, np.float32)

    def act(self, model, *arguments, **options):
        return model.predict(self.observation, *arguments, deterministic=True, **options)

    def test_the_plain_loop_continues_as_if_the_state_were_passed(self):
        model, state = tiny(), None
        plain = [self.act(model)[0] for _ in range(4)]
        for step, expected in enumerate(plain):
            action, state = self.act(model, state, episode_start=step == 0)
            assert action == expected
        assert plain[0] != plain[1]

    def test_a_given_state_makes_it_pure(self):
        model = tiny()
        _, state = self.act(model)
        kept = state[0].copy()
        assert self.act(model, state)[0] == self.act(model, state)[0]
        assert_array_equal(state[0], kept)

    def test_only_marked_rows_restart(self):
        model, batch = tiny(), np.ones((2, 3))
        first, _ = model.predict(batch, deterministic=True)
        second, _ = model.predict(batch, episode_start=np.array([True, False]), deterministic=True)
        assert second[0] == first[0] and second[1] != first[1]

    @pytest.mark.parametrize(
        "event",
        [
            lambda model: model.learn(1),
            lambda model: model.set_env(gym.make("Pendulum-v1")),
            lambda model: model.set_parameters(model.get_parameters()),
            lambda model: model.predict(np.ones((2, 3))),
            lambda model: model.predict(np.ones(3), (np.ones((1, 1)),)),
        ],
    )
    def test_the_memory_is_dropped(self, event):
        model = tiny()
        first, _ = self.act(model)
        event(model)
        assert self.act(model)[0] == first

    def test_memory_stays_flat(self):
        model = tiny()
        tracemalloc.start()
        sizes = [
            [model.predict(self.observation) and None for _ in range(2_000)] and tracemalloc.get_traced_memory()[0]
            for _ in range(3)
        ]
        tracemalloc.stop()
        assert sizes[2] - sizes[1] < 10_000


class TestCollection:
    def actions(self, callback=None, **options):
        return tiny(**options).learn(96, callback).replay_buffer.actions[:96]

    def test_train_freq_does_not_change_the_actions(self):
        assert_array_equal(*(self.actions(train_freq=freq, gradient_steps=0) for freq in (1, 8)))

    @pytest.mark.parametrize("deterministic", [True, False])
    def test_an_evaluation_in_mid_episode_does_not_change_them(self, deterministic):
        env = make_vec_env("Pendulum-v1", env_kwargs={"max_episode_steps": 5})
        callback = EvalCallback(env, eval_freq=13, n_eval_episodes=1, deterministic=deterministic, verbose=0)
        options = {} if deterministic else {"gradient_steps": 0}
        assert_array_equal(self.actions(callback, **options), self.actions(**options))

    def test_the_warm_up_is_a_continuous_path(self):
        path = self.actions(learning_starts=100).ravel()
        assert np.corrcoef(path[:-1], path[1:])[0, 1] > 0.7 and np.ptp(path) > 1

    @pytest.mark.parametrize(("joints", "given", "std"), [(4, None, 0.5), (16, None, 10**-0.5), (4, 1, 1)])
    def test_the_warm_up_is_gentler_with_more_joints(self, joints, given, std):
        env = Sampled(action_space=spaces.Box(-1, 1, (joints,)), length=500)
        actions = tiny(env, learning_starts=500, warmup_std=given).learn(500).replay_buffer.actions[:500]
        assert np.arctanh(actions).std() == pytest.approx(std, rel=0.1)

    @pytest.mark.parametrize("h", [1, 0.25])
    def test_the_lag_keeps_the_slow_noise_and_drops_the_fast(self, h):
        """Against the closed form for an OU process whose white noise passes through a first-order lag."""

        def path(correlation):
            options = {"dt": 0.05 * h, "reference_dt": 0.05, "learning_starts": 0, "gradient_steps": 0}
            model = tiny(Sampled(length=1_000), noise_correlation=correlation, **options)
            return np.arctanh(model.learn(1_000).replay_buffer.actions[:1_000, 0])

        white, lagged = path(0), path(0.5)
        lag, decay = 0.5**h, np.exp(-h)  # an untrained κ is about 1
        ratio = (1 - lag) / np.sqrt((1 + lag) * (1 - lag * decay))
        assert np.diff(lagged, axis=0).std() / np.diff(white, axis=0).std() == pytest.approx(ratio, rel=0.1)
        slow = [each.reshape(5, 200, -1).mean(1) for each in (lagged, white)]
        assert_allclose(*slow, atol=0.015)  # the lag carries a little across the edges of each block

    def test_no_state_crosses_an_episode_or_an_environment(self):
        """A large steady push against a rate limit makes each action count the steps of its own episode."""
        envs = [Counter(length) for length in (1, 3, 7)]
        push = NormalActionNoise(np.full(1, 10.0), np.zeros(1))
        tiny(DummyVecEnv([lambda env=env: env for env in envs]), max_rate=2, action_noise=push).learn(90)
        for episode in (episode for env in envs for episode in env.episodes):
            assert_allclose(np.ravel(episode), 0.1 * np.arange(1, len(episode) + 1), atol=1e-4)

    @pytest.mark.parametrize("terminates", [False, True])
    def test_n_step_paths_keep_their_last_action_and_stay_in_their_episode(self, terminates):
        envs = DummyVecEnv([lambda length=length: Counter(length, terminates) for length in (1, 3, 7)])
        model = tiny(
            envs, gradient_steps=0, buffer_size=45, max_rate=2, action_noise=NormalActionNoise(np.full(1, 10.0), np.zeros(1))
        )
        model.learn(33).learn(36)  # the second call resets in mid-episode, and the buffer wraps round
        paths = sample_paths(model, 3, 0.5)
        first, last = paths.observation[:, 0], paths.last_observation[:, 0]
        assert set(last - first) == {1, 2, 3}
        assert_array_equal(paths.next_observation[:, 0], first + 1)
        assert_allclose(paths.last_action[:, 0], 0.1 * last, atol=1e-4)
        returns = [
            sum(0.5**k * (start + k + 1) for k in range(int(end - start))) for start, end in zip(first, last, strict=True)
        ]
        assert_allclose(paths.path_reward, returns)
        ended = paths.path_discount == 0
        assert ended.any() == terminates and set(last[ended]) <= {1, 3, 7}
        assert_allclose(paths.path_discount[~ended], 0.5 ** (last - first)[~ended])

    def test_learning_after_a_callbacks_stop_stores_no_false_step(self):
        model = tiny(Counter(5)).learn(100, StopTrainingOnMaxEpisodes(2)).learn(10, reset_num_timesteps=False)
        buffer = model.replay_buffer
        assert_array_equal(buffer.next_observations[: buffer.pos], buffer.observations[: buffer.pos] + 1)
