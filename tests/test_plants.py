"""Environments and buffers as people write them."""

import copy
import os
import pickle
import signal
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper, VecNormalize

from sb3_irl import IRL
from sb3_irl.data.replay import Replay
from sb3_irl.metrics import play
from tests.problems import Counter, Reach, Sampled, agitate, tiny, weights


def assert_steps_are_real(model):
    buffer = model.replay_buffer
    assert buffer.pos
    assert_allclose(buffer.next_observations[: buffer.pos], buffer.observations[: buffer.pos] + 1, atol=1e-3)
    assert_allclose(buffer.next_observations[: buffer.pos, :, 0], buffer.rewards[: buffer.pos], atol=1e-3)


class Reusing(gym.ObservationWrapper):
    array = np.zeros(1, np.float32)

    def observation(self, observation):
        self.array[:] = observation
        return self.array


@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: VecNormalize(DummyVecEnv([lambda: env]))])
def test_an_environment_may_reuse_its_observation_array(wrap):
    model = tiny(wrap(Reusing(Counter(4)))).learn(30)
    assert_steps_are_real(model)
    assert np.ravel(play(model, Reusing(Counter(4))).observations).tolist() == [0, 1, 2, 3, 4]


class Simulator(VecEnvWrapper):
    """As the wrappers of GPU simulators are: no `has_attr`, a `get_attr` for lists alone, and flags that are no booleans."""

    def __init__(self, env, flag=bool):
        super().__init__(env)
        self.flag = flag

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        observation, reward, dones, infos = self.venv.step_wait()
        return observation, reward, dones.astype(self.flag), infos

    def has_attr(self, name):
        raise AttributeError(name)

    def get_attr(self, name, indices=None):
        return self.venv.get_attr(name, indices if indices is None else [*indices])


@pytest.mark.parametrize("flag", [np.uint8, np.float32, np.int64])
def test_a_simulators_own_vec_env(flag):
    def actions(wrap):
        env = DummyVecEnv([lambda length=length: Counter(length) for length in (2, 3, 7)])
        return agitate(tiny(wrap(env), max_rate=2)).learn(90).replay_buffer.actions

    assert_array_equal(actions(lambda env: Simulator(env, flag)), actions(lambda env: env))


@pytest.mark.parametrize("shared", ["plain", "vectorised", "normalized"])
@pytest.mark.parametrize("frequency", [7, 10])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_evaluating_on_the_training_plant_breaks_no_limit_and_stores_no_false_step(shared, frequency):
    plant = Counter(10)
    env = VecNormalize(DummyVecEnv([lambda: Monitor(plant)])) if shared == "normalized" else plant
    model = agitate(tiny(env, max_rate=1))
    callback = EvalCallback(plant if shared == "plain" else model.get_env(), eval_freq=frequency, n_eval_episodes=1, verbose=0)
    assert_steps_are_real(model.learn(60, callback))
    assert max(np.abs(np.diff([0, *np.ravel(episode)])).max() for episode in plant.episodes if episode) <= 0.05


def test_keys_that_the_space_does_not_declare_are_ignored():
    class Chatty(Reach):
        def _observe(self):
            return super()._observe() | {"lidar": np.full(2, np.inf)}

    model = tiny(Chatty(), "MultiInputPolicy").learn(60)
    observation = Chatty().reset()[0]
    assert_array_equal(model.predict(observation, deterministic=True)[0], model.controller()(observation))
    with pytest.raises(ValueError, match="desired_goal"):
        model.predict({"observation": np.ones(2), "achieved_goal": np.ones(2)})


@pytest.mark.parametrize(
    "space", [spaces.Tuple([spaces.Discrete(2)] * 2), spaces.Dict({"a": spaces.Dict({"b": spaces.Discrete(2)})})]
)
def test_an_observation_that_is_no_array_names_the_wrapper(space):
    with pytest.raises(ValueError, match="FlattenObservation"):
        tiny(Sampled(space))


class Myopic(ReplayBuffer):
    """Pays 1 for each step, with a discount of its own."""

    def sample(self, batch_size, env=None):
        data = super().sample(batch_size, env)
        return data._replace(rewards=torch.ones_like(data.rewards), discounts=torch.full_like(data.rewards, 0.25))


class Jumping(NStepReplayBuffer):
    def sample(self, batch_size, env=None):
        return super().sample(batch_size, env)


def test_a_custom_buffers_sample_and_discounts_are_honoured():
    windows = Replay(tiny(Sampled(), replay_buffer_class=Myopic).learn(30).replay_buffer).sample(50, 3, 0.99)
    assert windows.reward.tolist() == [[1] * 50] and windows.discount.tolist() == [[0.25] * 50]


@pytest.mark.filterwarnings("ignore:n_steps=3 is ignored")
def test_a_custom_buffers_jumps_do_not_teach_the_ese_and_its_gamma_counts():
    model = tiny(Counter(50), replay_buffer_class=Jumping, replay_buffer_kwargs={"n_steps": 3, "gamma": 0.5}).learn(40)
    seen = set()
    for _ in range(20):
        windows = Replay(model.replay_buffer).sample(50, 1, model.gamma)
        jump = np.median(np.diff(windows.observe(np.repeat([[0], [1]], 50, 1)), axis=0))
        seen.add((jump, np.median(windows.discount), windows.model_weight.max()))
    assert model.gamma == 0.5 and seen == {(1, 0.5, 1), (3, 0.125, 0)}


def test_hers_rows_are_shuffled_and_its_buffer_follows_set_env(tmp_path):
    model = tiny(Reach(), "MultiInputPolicy", replay_buffer_class=HerReplayBuffer).learn(100)
    reached = (Replay(model.replay_buffer).sample(2_000, 1, 0.9).reward[0] == 0).reshape(5, -1).mean(1)
    assert reached.min() > reached.max() / 2
    model.save(tmp_path / "model")
    loaded = IRL.load(tmp_path / "model")
    loaded.set_env(Reach())
    assert loaded.learn(150)._n_updates > model._n_updates


def test_an_extractor_may_cache_a_tensor():
    class Caching(FlattenExtractor):
        gain = None

        def __init__(self, space):
            super().__init__(space)
            self.layer = torch.nn.Linear(3, 3)

        def forward(self, observation):
            self.gain = torch.ones(3) if self.gain is None else self.gain
            return self.layer(observation) * self.gain

    model = tiny(policy_kwargs={"features_extractor_class": Caching})
    model.predict(np.ones(3))
    assert model.learn(30)._n_updates == 10


def test_assigned_weights_act_and_a_random_activation_is_quiet_in_predict():
    options = {"policy_kwargs": {"activation_fn": torch.nn.RReLU}}
    source, model = agitate(tiny(**options).learn(30), 0.3), tiny(**options)
    model.policy.load_state_dict(source.policy.state_dict(), assign=True)
    assert len({each.predict(np.ones(3), None, True, True)[0].item() for each in (source, model, model)}) == 1
    assert all(tensor.dtype != torch.float64 for tensor in model.policy.buffers())  # which Apple's GPUs lack


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_trained_model_can_be_copied(clone):
    model = tiny(Counter(7)).learn(30)
    twin, before = clone(model), weights(model)
    assert_array_equal(weights(twin), before)
    assert_steps_are_real(twin.learn(20, reset_num_timesteps=False))
    assert (weights(twin) != before).any() and (weights(model) == before).all()


def test_one_rule_for_vec_normalize(tmp_path):
    model = tiny(VecNormalize(make_vec_env("Pendulum-v1"))).learn(100)
    model.save(tmp_path / "model")
    plain, env = gym.make("Pendulum-v1"), model.env
    moves = [
        model.set_env,
        lambda other: IRL.load(tmp_path / "model", other),
        lambda other: tiny(other).set_parameters(tmp_path / "model"),
    ]
    for move in moves:
        with pytest.raises(ValueError, match="VecNormalize"):
            move(plain)
    assert model.env is env
    for move in moves:
        move(fresh := VecNormalize(make_vec_env("Pendulum-v1")))
        assert_allclose(fresh.normalize_obs(np.ones(3)), env.normalize_obs(np.ones(3)), rtol=1e-6)
    with pytest.raises(ValueError, match="raw observations"):
        tiny().learn(30).set_env(fresh)


def test_a_failed_set_parameters_changes_nothing():
    model, other = tiny().learn(30), tiny(seed=1, policy_kwargs={"net_arch": {"pi": [16], "qf": [4]}}).learn(50)
    before = weights(model)
    with pytest.raises(RuntimeError, match="size mismatch"):
        model.set_parameters(other.get_parameters())
    assert (weights(model) == before).all() and model.experience == 30


def test_files_are_named_as_sac_names_them_and_keep_their_mode(tmp_path):
    model = tiny()
    for folder in ("run", "run.v1"):
        (tmp_path / folder).mkdir()
    model.save(tmp_path / "run")
    (tmp_path / "run.zip").chmod(0o600)
    model.save(tmp_path / "run")
    model.save(tmp_path / "lr0.1")
    with pytest.warns(UserWarning, match="is a folder"):
        model.save(tmp_path / "run.v1")
    assert {path.name for path in tmp_path.iterdir() if path.is_file()} == {"run.zip", "lr0.1", "run.v1_2"}
    assert (tmp_path / "run.zip").stat().st_mode & 0o777 == 0o600
    assert IRL.load(tmp_path / "run").dt == IRL.load(tmp_path / "lr0.1").dt == 0.05


@pytest.mark.skipif(not hasattr(os, "O_TMPFILE"), reason="needs files without a name")
def test_a_kill_while_saving_leaves_nothing_behind(tmp_path):
    (tmp_path / "model.zip").write_text("whole")
    script = """
import os, sys, torch, sb3_irl
torch.save = lambda *args: os.kill(os.getpid(), 9)
sb3_irl.IRL("MlpPolicy", "Pendulum-v1", buffer_size=1).save(sys.argv[1])
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "model"]).returncode == -signal.SIGKILL
    assert [path.read_text() for path in tmp_path.iterdir()] == ["whole"]
