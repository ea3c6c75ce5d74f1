"""A controller's own file, and its ONNX graph."""

import json
import subprocess
import sys

import gymnasium as gym
import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.torch
import torch
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_irl.deploy import Controller
from sb3_irl.metrics import play
from tests.problems import Extractor, Reach, Sampled, Stripe, agitate, tiny

MIXED = spaces.Dict(
    {"camera": spaces.Box(0, 255, (36, 36, 3), np.uint8), "joints": spaces.Box(-1, 1, (2,)), "mode": spaces.Discrete(3)}
)


def test_the_file_is_small_and_runs_without_sb3_gymnasium_or_pickle(pendulum, tmp_path):
    controller, path = pendulum.controller(delay=3, max_rate=7), tmp_path / "pendulum.safetensors"
    controller.save(path)
    assert path.stat().st_size < 400_000
    assert not any("critic" in name for name in safetensors.torch.load_file(path))
    episode = play(controller, gym.make("Pendulum-v1"), 0)
    script = """
import json, pickle, sys
sys.modules["stable_baselines3"] = sys.modules["gymnasium"] = None
from sb3_irl.deploy import Controller
pickle.load = pickle.loads = pickle.Unpickler = None
controller = Controller.load(sys.argv[1])
print([controller(observation).tolist() for observation in json.load(sys.stdin)])
"""
    observations = json.dumps(np.array(episode.observations[:-1]).tolist())
    output = subprocess.check_output([sys.executable, "-c", script, path], input=observations, text=True)
    assert_array_equal(np.float32(json.loads(output)), episode.actions)


@pytest.mark.parametrize(
    ("make", "policy", "options"),
    [
        (Reach, "MultiInputPolicy", {}),
        (Stripe, "CnnPolicy", {}),
        (lambda: Sampled(MIXED), "MultiInputPolicy", {"delay": 1}),
        (lambda: gym.make("CartPole-v1"), "MlpPolicy", {}),
        (lambda: Sampled(spaces.MultiDiscrete([2, 3]), spaces.Box(1, 2, (2, 3))), "MlpPolicy", {"max_rate": [1, 2, np.inf]}),
        (Sampled, "MlpPolicy", {"preset": "paper", "delay": 2}),
    ],
    ids=["normalized-dict", "image", "mixed", "two-actions", "limited-matrix", "paper"],
)
def test_every_kind_of_controller_comes_back(make, policy, options, tmp_path):
    env = VecNormalize(DummyVecEnv([make])) if make is Reach else make()
    controller = tiny(env, policy, buffer_size=100, **options).learn(40).controller()
    state = torch.random.get_rng_state()
    controller.save(tmp_path / "file")
    loaded, episode = Controller.load(tmp_path / "file"), play(controller, make(), 0)
    assert_array_equal(list(map(loaded, episode.observations[:-1])), episode.actions)
    assert (loaded.dt, loaded.delay, loaded.max_rate) == (controller.dt, controller.delay, controller.max_rate)
    assert torch.equal(torch.random.get_rng_state(), state)


@pytest.mark.parametrize(
    "own", [{"features_extractor_class": Extractor}, {"activation_fn": lambda: torch.nn.LeakyReLU(0.3)}], ids=",".join
)
def test_code_of_ones_own_is_refused_and_not_saved_as_something_else(own, tmp_path):
    with pytest.raises(ValueError, match="export_onnx"):
        tiny(policy_kwargs=own).controller().save(tmp_path / "file")
    assert not list(tmp_path.iterdir())


def test_a_truncated_foreign_or_newer_file_is_named(tmp_path):
    model, path = tiny(), tmp_path / "file"
    model.controller().save(path)
    model.save(tmp_path / "model")
    whole = path.read_bytes()
    foreign = (tmp_path / "model.zip").read_bytes(), safetensors.torch.save({"x": torch.ones(1)}), b"text"
    for content in (b"", whole[:100], whole[:-1], whole.replace(b"actor.net", b"other.net"), *foreign):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a whole controller file"):
            Controller.load(path)
    path.write_bytes(whole.replace(b'"version":"2"', b'"version":"9"'))
    with pytest.raises(ValueError, match=r"format 9.*Upgrade"):
        Controller.load(path)
    with pytest.raises(FileNotFoundError):
        Controller.load(tmp_path / "missing")


@pytest.mark.parametrize("opset", [18, 23])
def test_onnx_is_quiet_takes_an_opset_and_recovers_from_a_broken_state(opset, tmp_path, capfd, recwarn):
    controller = agitate(tiny(max_rate=7, delay=2)).controller()
    recwarn.clear()
    controller.export_onnx(tmp_path / "file", opset=opset)
    assert capfd.readouterr() == ("", "") and not recwarn.list
    model = onnx.load(tmp_path / "file")
    assert (model.opset_import[0].version, model.ir_version) == (opset, 10)
    inputs = {
        "observation": np.ones((1, 3), np.float32),
        "state": np.float32([[np.nan, np.inf, *[np.nan] * (controller.state.size - 2)]]),
    }
    action, state = onnxruntime.InferenceSession(tmp_path / "file").run(None, inputs)
    assert_allclose(action[0], controller(np.ones(3)), atol=1e-5)
    assert_allclose(state, controller.state, atol=1e-5)


def test_sb3s_export_recipes_are_pointed_to_ours():
    policy = tiny().policy
    for module in (policy, policy.actor):
        with pytest.raises(TypeError, match="export_onnx"):
            module(torch.ones(1, 3), deterministic=True)
