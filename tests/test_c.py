"""The C export is compiled and run, beside Python and ONNX."""

import subprocess

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

from benchmarks.rig import Network
from sb3_irl.metrics import play
from sb3_irl.wrappers import ActionDelay
from tests.compiled import STRICT, Compiled, Session
from tests.problems import Sampled, agitate, tiny

BOX = [-np.inf, -np.inf, -2], [np.inf, np.inf, 2]


def test_pendulum_with_a_delay_is_small_has_no_heap_and_matches_in_closed_loop(pendulum, tmp_path):
    controller, env = pendulum.controller(delay=3), ActionDelay(gym.make("Pendulum-v1"), 3)
    compiled, expected, (observation, _) = Compiled(controller, tmp_path), play(controller, env, 0), env.reset(seed=0)
    for action in expected.actions:
        sent = compiled(observation)
        assert_allclose(sent, action, atol=4e-4)
        observation = env.step(sent)[0]
    assert observation[0] > 0.9
    subprocess.run(["cc", *STRICT, "-c", "irl.c"], cwd=tmp_path, check=True)
    assert int(subprocess.check_output(["size", tmp_path / "irl.o"]).split()[9]) < 100_000
    symbols = subprocess.check_output(["nm", tmp_path / "irl.o"], text=True).splitlines()
    assert {line.split()[-1] for line in symbols if line.split()[-2] in "TRDBb"} == {"irl_reset", "irl_applied", "irl_step"}
    assert not any("alloc" in line for line in symbols)


@pytest.mark.parametrize(
    ("options", "deployed"),
    [
        ({"observer": True, "track": {0: 1}, "constraints": BOX, "max_rate": 20, "delay": 1}, {"max_age": 2}),
        ({}, {"max_age": 2, "dt": 0.025, "max_rate": 30}),
    ],
    ids=["everything", "late"],
)
def test_the_exports_follow_python_through_late_lost_and_overridden_steps(options, deployed, tmp_path):
    controller, env = tiny(**options).learn(80).controller(**deployed), gym.make("Pendulum-v1")
    exports, random, seen = [Compiled(controller, tmp_path), Session(controller, tmp_path)], np.random.default_rng(0), []
    seen.append(env.reset(seed=0)[0])
    for step in range(40):
        age = min(random.integers(2), step)
        call = None if step % 5 == 3 else seen[-1 - age], age, np.float32([0.3]) if step % 7 == 6 else None
        action = controller(*call)
        for export in exports:
            assert_allclose(export(*call), action, atol=4e-4)
        seen.append(env.step(action)[0])
    for export in exports:  # Python would raise
        assert_allclose([export(None) for _ in range(50)][-1], 0, atol=1e-6)


def test_a_broken_reading_neither_poisons_the_state_nor_breaks_the_limit(tmp_path):
    controller = agitate(tiny(Network(gym.make("Pendulum-v1")), "MultiInputPolicy", observer=True, max_rate=7))
    compiled = Compiled(controller.controller(max_age=1), tmp_path)
    readings = np.random.default_rng(0).choice([np.nan, np.inf, -np.inf, 3e38, 1, -1, 0], (60, 3))
    actions = np.concatenate([[0], *map(compiled, readings)])
    assert np.abs(np.diff(actions.astype(float))).max() <= 7 * 0.05 and np.ptp(actions) > 0.3
    assert np.isfinite(np.frombuffer(compiled.state, np.float32)[: controller.policy.law.memory_size // 3]).all()


def test_keys_stay_text_and_a_dict_is_laid_out_in_order(tmp_path):
    space = spaces.Dict({"a */ #error\n": spaces.Box(-1, 1, (2,)), "mode": spaces.Discrete(3)})
    controller = agitate(tiny(Sampled(space), "MultiInputPolicy"), 0.5).controller()
    compiled = Compiled(controller, tmp_path)
    for observation in [space.sample() for _ in range(5)]:
        assert_allclose(compiled(observation), controller(observation), atol=1e-4)
