"""Whatever a user does to a model, in whatever order."""

import io
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.noise import NormalActionNoise

from sb3_irl import IRL
from tests.problems import Counter, agitate, tiny, weights

RATE = 2
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Rig(Counter):
    """Observes a number that no other step has, keeps a log of its steps, and can be interrupted in mid-step."""

    def __init__(self, log, dt=0.05):
        super().__init__(6)
        self.log, self.dt, self.fuse = log, dt, None

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.log.append(None)
        self.reading = np.float32([len(self.log)])
        return self.reading, {}

    def step(self, action):
        _, reward, *rest = super().step(action)
        before, self.reading = self.reading, np.float32([len(self.log) + 1])
        self.log.append((before.item(), round(action.item(), 5), self.reading.item()))
        if self.fuse is not None:
            self.fuse = self.fuse - 1 if self.fuse else None
            if self.fuse is None:
                raise KeyboardInterrupt
        return self.reading, reward, *rest


def saved(model):
    model.save(stream := io.BytesIO())
    return stream


class Life(RuleBasedStateMachine):
    @initialize(n_steps=st.sampled_from([1, 3]))
    def make(self, n_steps):
        self.log = []
        self.rigs = [Rig(self.log)]
        self.model = agitate(tiny(self.rigs[-1], max_rate=RATE, learning_starts=5, n_steps=n_steps, buffer_size=60))
        self.model.action_noise = NormalActionNoise(np.zeros(1), np.ones(1))
        self.file = saved(self.model)

    def attempt(self, call):
        """Whether `call` was accepted. A refusal changes nothing."""
        model = self.model
        before = model.options, model.env, model.experience, weights(model).tolist()
        try:
            call()
        except ValueError, RuntimeError:
            assert (model.options, model.env, model.experience, weights(model).tolist()) == before
            return False
        return True

    @rule(steps=st.integers(1, 15), reset=st.booleans(), evaluate=st.sampled_from([None, "plain", "vectorised"]))
    def learn(self, steps, reset, evaluate):
        env = self.rigs[-1] if evaluate == "plain" else self.model.get_env()
        callback = evaluate and EvalCallback(env, eval_freq=3, n_eval_episodes=1, verbose=0)
        self.model.learn(steps, callback, reset_num_timesteps=reset)

    @rule(after=st.integers(0, 8), where=st.sampled_from(["plant", "callback", "stop"]))
    def interrupt(self, after, where):
        calls = iter(range(after))

        def callback(*_):
            if (left := next(calls, None) is not None) or where != "callback":
                return left or where == "plant"
            raise KeyboardInterrupt

        self.rigs[-1].fuse = after if where == "plant" else None
        with suppress(KeyboardInterrupt):
            self.model.learn(20, callback, reset_num_timesteps=False)

    @rule(plain=st.booleans(), deterministic=st.booleans())
    def evaluate(self, plain, deterministic):
        evaluate_policy(self.model, self.rigs[-1] if plain else self.model.get_env(), 1, deterministic)

    @rule(reading=st.sampled_from([0.0, 1e30, np.nan]))
    def predict(self, reading):
        assert self.attempt(lambda: self.model.predict(np.float32([reading]))) == (reading == reading)

    @rule(
        change=st.sampled_from(
            [("gamma", 0.9, 1), ("gamma", 1.5, 0), ("learning_rate", 1e-3, 1), ("n_steps", 2, 1), ("ent_coef", 0.1, 1)]
            + [(name, value, 0) for name, value in [("max_rate", 50), ("max_rate", None), ("dt", 1), ("delay", 1)]]
        )
    )
    def assign(self, change):
        name, value, allowed = change
        assert self.attempt(lambda: setattr(self.model, name, value)) == allowed
        assert not allowed or getattr(IRL.load(saved(self.model)), name) == value

    @rule()
    def save(self):
        self.file = saved(self.model)
        assert (weights(IRL.load(self.file)) == weights(self.model)).all()

    @rule(dt=st.sampled_from([0.05, 0.005]), by_load=st.booleans())
    def change_plant(self, dt, by_load):
        rig = Rig(self.log, dt)
        move = (lambda: setattr(self, "model", IRL.load(self.file, rig))) if by_load else lambda: self.model.set_env(rig)
        if self.attempt(move):
            self.rigs.append(rig)

    @rule(fits=st.booleans())
    def set_parameters(self, fits):
        source = self.file if fits else tiny(Rig([]), seed=1).get_parameters()
        assert self.attempt(lambda: self.model.set_parameters(source)) == fits

    @invariant()
    def the_limit_holds_at_the_plant(self):
        for rig in self.rigs:
            assert all(np.all(np.abs(np.diff([0, *np.ravel(episode)])) <= RATE * rig.dt) for episode in rig.episodes)

    @invariant()
    def every_stored_step_happened_and_no_window_spans_a_reset(self):
        buffer = self.model.replay_buffer
        rows = (np.arange(buffer.size()) + buffer.pos * buffer.full) % buffer.buffer_size
        starts, actions, ends = (
            array[rows].ravel() for array in (buffer.observations, buffer.actions, buffer.next_observations)
        )
        for start, action, end in zip(starts, actions, ends, strict=True):
            assert self.log[int(end) - 1] == pytest.approx((start, action, end), abs=1e-4)
        assert np.all((starts[1:] == ends[:-1]) | (buffer.dones[rows[:-1], 0] > 0))


TestLife = Life.TestCase
TestLife.settings = settings(max_examples=25, stateful_step_count=20, derandomize=True, deadline=None, database=None)
