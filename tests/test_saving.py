"""Models and buffers come back whole."""

import base64
import io
import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_irl import IRL, Controller, MlpPolicy
from tests.problems import Counter, Reach, Sampled, sample_paths, tiny, weights

DATA = Path(__file__).parent / "data"
RELEASED = sorted(path.parent for path in DATA.rglob("actions.json"))


@pytest.mark.parametrize("folder", RELEASED, ids=lambda folder: str(folder.relative_to(DATA)))
def test_released_files_open_whole_act_the_same_and_learn_on(folder, tmp_path):
    """Those of format 1 were saved on Python 3.11. Never regenerate a release's: add a folder and a migration."""
    expected = json.loads((folder / "actions.json").read_text())
    observations, env = np.float32(expected["observations"]), make_vec_env("Pendulum-v1")
    env = VecNormalize(env) if folder.name == "normalized" else env
    options = {"learning_rate": 1e-3} if folder.name == "lambda" else {}
    IRL.load(folder / "model.zip").save(tmp_path / "again")
    model = IRL.load(folder / "model.zip", env, **options)
    policies = [MlpPolicy.load(path) for path in folder.glob("policy.pt")]
    for agent in (model, IRL.load(tmp_path / "again"), *policies):
        assert_allclose([agent.predict(each, deterministic=True)[0] for each in observations], expected["actions"], atol=1e-5)
    assert_allclose(list(map(model.controller(), observations)), expected.get("commands", expected["actions"]), atol=1e-5)
    for path in folder.glob("controller.safetensors"):
        twin = model.controller(delay=(shipped := Controller.load(path)).delay)
        assert_allclose(list(map(shipped, observations)), list(map(twin, observations)), atol=1e-5)
    assert model.policy.optimizer.state
    model.load_replay_buffer(folder / "buffer.pkl")
    assert_allclose(model.replay_buffer.rewards.sum(), expected["reward_sum"], rtol=1e-6)
    before = weights(model)
    assert model.learn(20).experience == expected["experience"] + 20
    assert 0 < np.abs(weights(model) - before).max() < 1


def test_another_pythons_bytecode_is_never_run_and_is_asked_for_by_name(tmp_path):
    model = IRL.load(DATA / "format_1/0.2.0/lambda/model.zip", gym.make("Pendulum-v1"))
    model.save(tmp_path / "model")
    for each in (model, IRL.load(tmp_path / "model", gym.make("Pendulum-v1"))):
        with pytest.raises(ValueError, match="learning_rate"):
            each.learn(10)
        each.learning_rate = lambda left: 1e-3
        assert each.learn(10).experience == 70


def test_a_network_in_another_pythons_bytecode_is_asked_for_by_name(tmp_path, monkeypatch):
    class Own(FlattenExtractor):
        def forward(self, observation):
            return 2 * observation

    model = tiny(policy_kwargs={"features_extractor_class": Own, "activation_fn": torch.nn.Tanh}).learn(30)
    model.save(tmp_path / "model")
    monkeypatch.setattr("platform.python_version", lambda: "4.0.0")
    with pytest.raises(ValueError, match="policy_kwargs"):
        IRL.load(tmp_path / "model")
    loaded = IRL.load(tmp_path / "model", policy_kwargs={"features_extractor_class": Own})
    assert loaded.predict(np.ones(3), deterministic=True)[0] == model.predict(np.ones(3), deterministic=True)[0]


def test_everything_comes_back(tmp_path):
    model = tiny(dt=0.02, delay=2, max_rate=5, smoothness=2).learn(60)
    model.predict(np.ones(3))
    model.save(tmp_path / "new" / "model")
    loaded = IRL.load(tmp_path / "new" / "model.zip", custom_objects={"learning_rate": 0.0})
    torch.testing.assert_close(loaded.policy.state_dict(), model.policy.state_dict())
    torch.testing.assert_close(*(each.policy.optimizer.state_dict()["state"] for each in (loaded, model)))
    assert (loaded.dt, loaded.delay, loaded.max_rate, loaded.smoothness, loaded.experience) == (0.02, 2, 5, 2, 60)
    fresh, _ = model.predict(np.ones(3), episode_start=True, deterministic=True)
    assert loaded.predict(np.ones(3), deterministic=True)[0] == fresh


def test_a_resume_in_a_new_process_repeats_no_warm_up(tmp_path):
    model = tiny().learn(60)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    script = (
        "import sys, gymnasium, sb3_irl; model = sb3_irl.IRL.load(sys.argv[1] + '/model', gymnasium.make('Pendulum-v1'));"
        "model.load_replay_buffer(sys.argv[1] + '/buffer'); model.learn(40).save(sys.argv[1] + '/model')"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    resumed = IRL.load(tmp_path / "model")
    assert (resumed.experience, resumed._n_updates) == (100, model.learn(40)._n_updates)


def test_defaults_pickle_no_code_and_none_of_our_private_classes(tmp_path):
    IRL("MlpPolicy", "Pendulum-v1").learn(10).save(tmp_path / "model")
    data = json.loads(zipfile.ZipFile(tmp_path / "model.zip").read("data"))
    pickles = {
        name: base64.b64decode(item[":serialized:"])
        for name, item in data.items()
        if isinstance(item, dict) and ":serialized:" in item
    }
    assert not any(b"_make_function" in blob for blob in pickles.values())
    assert [name for name, blob in pickles.items() if b"sb3_irl" in blob] == ["policy_class"]


def test_the_policy_saves_alone_and_streams_work(tmp_path):
    model, stream = tiny(delay=1, max_rate=3).learn(40), io.BytesIO()
    model.policy.save(tmp_path / "policy.pt")
    model.save(stream)
    expected, _ = model.predict(np.ones(3), deterministic=True)
    for loaded in (MlpPolicy.load(tmp_path / "policy.pt"), IRL.load(stream)):
        assert loaded.predict(np.ones(3), deterministic=True)[0] == expected


@pytest.mark.parametrize(("method", "writer"), [("save", (torch, "save")), ("save_replay_buffer", (pickle, "dump"))])
def test_an_interrupted_save_leaves_the_earlier_file(method, writer, tmp_path, monkeypatch):
    save = getattr(tiny().learn(30), method)
    save(tmp_path / "file")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    monkeypatch.setattr(*writer, interrupt)
    with pytest.raises(KeyboardInterrupt):
        save(tmp_path / "file")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(("before", "after"), [(4, 1), (1, 3)])
def test_another_number_of_environments(before, after, tmp_path):
    model = tiny(DummyVecEnv([lambda: Counter(7)] * before), delay=1).learn(68)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    loaded = IRL.load(tmp_path / "model", DummyVecEnv([lambda: Counter(7)] * after))
    loaded.load_replay_buffer(tmp_path / "buffer")
    assert_array_equal(np.unique(loaded.replay_buffer.actions), np.unique(model.replay_buffer.actions))
    paths = sample_paths(loaded.learn(12), 3, 1.0)
    first, last = paths.observation[:, 0], paths.last_observation[:, 0]
    assert_array_equal(paths.path_reward, (last * (last + 1) - first * (first + 1)) / 2)
    assert paths.path_discount.all()


def test_a_her_model_resumes_on_more_environments(tmp_path):
    model = tiny(Reach(), "MultiInputPolicy", replay_buffer_class=HerReplayBuffer).learn(60)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    assert IRL.load(tmp_path / "model").predict(Reach().reset()[0])[0].shape == (2,)
    loaded = IRL.load(tmp_path / "model", DummyVecEnv([Reach] * 2))
    loaded.load_replay_buffer(tmp_path / "buffer")
    assert np.count_nonzero(loaded.replay_buffer.ep_length) == 60
    assert (weights(loaded.learn(8)) != weights(model)).any()


def test_files_that_do_not_fit_are_refused(tmp_path):
    model = tiny().learn(30)
    tiny(Sampled()).save_replay_buffer(tmp_path / "other")
    with pytest.raises(ValueError, match="not a replay buffer for"):
        model.load_replay_buffer(tmp_path / "other")
    assert model.replay_buffer.pos == 30
    model.save(tmp_path / "model")
    for options, message in [({"max_rate": 1}, "controller"), ({"timing": "previous"}, "timing"), ({"dt": 0}, "dt")]:
        with pytest.raises(ValueError, match=message):
            IRL.load(tmp_path / "model", **options)
    with pytest.raises(TypeError, match="Did you mean smoothness"):
        IRL.load(tmp_path / "model", smothness=1)
    model.format_version += 1
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="Upgrade sb3-irl"):
        IRL.load(tmp_path / "model")
