"""An option is applied whole, or refused. So is a promise in seconds."""

import inspect
import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from pytest import approx
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_irl import IRL
from sb3_irl.config.options import DECLARATIONS
from tests.problems import Sampled, Stating, agitate, tiny


def in_use(model, name):
    model.learn(30).train(1, 16)
    return model.logger.name_to_value[f"train/{name}"]


@pytest.fixture
def saved(tmp_path):
    tiny(Sampled(), max_rate=4, policy_kwargs={"net_arch": [8]}).learn(30).save(tmp_path / "model")
    return tmp_path / "model"


def test_the_signature_and_the_manual_list_the_declared_options():
    parameters = inspect.signature(IRL).parameters
    assert all(parameters[name].default is None for name in DECLARATIONS)
    table = (Path(__file__).parents[1] / "docs/irl.md").read_text().split("## Parameters")[1].split("\n\n| In `policy")[0]
    rows = dict(re.findall(r"^\| `(\w+)` \|.*\| (.*) \|$", table, re.MULTILINE))
    assert rows == {name: declaration.help for name, declaration in DECLARATIONS.items()}


@pytest.mark.parametrize("name", ["learning_rate", "gamma"])
def test_a_given_value_is_used_as_it_is_even_if_it_equals_the_default(name, saved, tmp_path):
    assigned = tiny(Sampled())
    value = getattr(assigned, name)
    setattr(assigned, name, value)
    assigned.save(tmp_path / "assigned")
    models = [assigned, tiny(Sampled(), **{name: value}), IRL.load(tmp_path / "assigned", Sampled())]
    models += [IRL.load(saved, Sampled(), **{name: value}), IRL.load(saved, Sampled(), custom_objects={name: value})]
    assert [in_use(model, name) for model in models] == [value] * 5


def test_none_brings_the_default_back_and_a_schedule_can_be_assigned():
    model = tiny(Sampled(), learning_rate=1e-5)
    model.learning_rate = None
    assert in_use(model, "learning_rate") > 1e-3
    model.lr_schedule = lambda left: 2e-4
    assert in_use(model, "learning_rate") == 2e-4


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("max_rate", 1, r"controller\(max_rate"),
        ("max_rate", None, "max_rate"),
        ("delay", 2, r"IRL.load\(path, delay"),
        ("dt", 0.01, r"controller\(dt"),
        ("gamma", 1.5, "gamma.*1.5"),
        ("preset", "paper", "new model"),
        ("use_sde", True, "gSDE"),
        ("buffer_size", 5, "IRL.load"),
        ("train_freq", (1, "epoch"), "epoch"),
        ("policy_kwargs", {"net_arch": [4]}, "net_arch"),
    ],
)
def test_a_refused_assignment_names_the_remedy_and_changes_nothing(name, value, message):
    model = tiny(Sampled(), max_rate=4)
    before = dict(vars(model))
    with pytest.raises(ValueError, match=message):
        setattr(model, name, value)
    assert all(vars(model)[key] is part for key, part in before.items())


def test_nothing_changes_behind_the_checks():
    model = tiny()
    with pytest.raises(TypeError, match="Assign a new value"):
        model.terms["td"] = 0
    with pytest.raises(AttributeError, match=r"model.controller\(max_rate=1\)"):
        model.controller().max_rate = 1
    with pytest.raises(AttributeError, match=r"model\.max_rate"):
        model.policy.max_rate = 1


def test_load_applies_an_option_whole_or_refuses_it(saved):
    env = Sampled()
    agitate(IRL.load(saved, env, max_rate=1, delay=2, policy_kwargs={"net_arch": [8]}, dt=0.05)).learn(10)
    assert np.abs(np.diff(env.episodes[0], axis=0)).max() == approx(0.05, rel=1e-3)
    assert in_use(IRL.load(saved, Sampled(), smoothness=3), "smoothness") == 3
    for ent_coef, value in [(0.3, 0.3), ("auto_0.7", 0.7)]:
        assert in_use(IRL.load(saved, Sampled(), ent_coef=ent_coef, learning_rate=0), "ent_coef") == approx(value)
    for options in ({"dt": 0.01}, {"preset": "paper"}, {"policy_kwargs": {"net_arch": [4]}}, {"reference_dt": 1}):
        with pytest.raises(ValueError, match=next(iter(options))):
            IRL.load(saved, **options)


def test_a_schedule_never_turns_negative():
    model = tiny(Sampled(), learning_rate=lambda left: 1e-3 * (left - 0.1), train_freq=7).learn(30)
    assert model.policy.optimizer.param_groups[0]["lr"] == 0


def test_an_optimiser_takes_foreach():
    model = tiny(policy_kwargs={"optimizer_kwargs": {"foreach": True}}).learn(30)
    assert model.policy.optimizer.defaults["foreach"] and model.policy.optimizer.state


@pytest.mark.parametrize(
    ("attributes", "dt", "source"),
    [
        ({"step_dt": 0.01}, 0.01, "step_dt"),
        ({"control_dt": torch.tensor(0.25), "dt": 0.002}, 0.25, "control_dt"),
        ({"dt": 0.008}, 0.008, "environment's dt"),
    ],
)
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_stated_step_is_used_and_printed(attributes, dt, source, preset, capsys):
    assert tiny(Stating(**attributes), max_rate=1, verbose=1, preset=preset).dt == dt
    assert re.search(f"dt={dt:g} s, from .*{source}", capsys.readouterr().out)


@pytest.mark.parametrize(
    "env",
    [Stating(), Stating(tau=5), Stating(time_step=3), Stating(dt=None), DummyVecEnv([Sampled, lambda: Stating(dt=0.01)])],
    ids=["none", "tau", "time_step", "unset", "mixed"],
)
def test_a_guessed_step_carries_no_promise_in_seconds(env, tmp_path):
    with pytest.raises(ValueError, match="Pass dt"):
        tiny(env, max_rate=1)
    tiny(env).learn(30).save(tmp_path / "model")
    model = IRL.load(tmp_path / "model")
    for promise in ({"max_rate": 1}, {"dt": 0.01}):
        with pytest.raises(ValueError, match=r"model\.dt ="):
            model.controller(**promise)
    action = model.controller()(np.ones(3))
    model.dt = 0.002
    assert model.controller()(np.ones(3)) == approx(action)
    assert np.abs(agitate(model).controller(max_rate=1)(np.ones(3))).max() == approx(0.002, rel=1e-3)


def test_a_plant_with_another_step_is_refused(saved):
    model = IRL.load(saved, Sampled())
    env = model.env
    for move in (model.set_env, lambda other: IRL.load(saved, other)):
        with pytest.raises(ValueError, match=r"dt=0\.05.*0\.005"):
            move(Stating(dt=0.005))
    assert model.env is env
    assert IRL.load(saved, Stating(dt=0.005), dt=0.05).dt == 0.05  # as under a frame skip


def test_a_given_step_outlives_the_stale_one_of_a_frame_skip(tmp_path):
    tiny(dt=0.2, max_rate=1).save(tmp_path / "model")
    assert IRL.load(tmp_path / "model", gym.make("Pendulum-v1")).dt == 0.2
