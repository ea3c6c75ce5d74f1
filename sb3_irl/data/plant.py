"""The training environment as the collector needs it: checked, copied, and watched for other users."""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from copy import deepcopy
from typing import Any, override

import gymnasium as gym
import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, unwrap_vec_normalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from sb3_irl.data.replay import swapped
from sb3_irl.units.sensor import Sensor, require_finite

#: Attributes of the libraries' own wrappers that a step or a reset changes, and nothing else does.
COUNTERS = {VecEnv: "reset_infos", Monitor: "total_steps", gym.wrappers.TimeLimit: "_elapsed_steps"}
#: Arrays up to this size are watched by their content, since a plant may change its state in place.
WATCHED_BYTES = 1_024


class _Copying:
    """Stands in for one environment of a `DummyVecEnv`, which keeps an episode's last observation across the reset."""

    def __init__(self, env: gym.Env) -> None:
        self.env = env

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def step(self, action: Any) -> tuple[Any, ...]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            observation, info = deepcopy(observation), dict(info)
        return observation, reward, terminated, truncated, info


class _Checked:
    """Stands in for a `VecEnv`, beneath any `VecNormalize`, which would clip a bad value and count it in its statistics."""

    def __init__(self, env: VecEnv, sensor: Sensor) -> None:
        self.env, self.sensor = env, sensor

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def reset(self) -> Any:
        return self._observation(self.env.reset())

    def step(self, actions: np.ndarray) -> VecEnvStepReturn:
        return self._outcome(*self.env.step(actions))

    def step_wait(self) -> VecEnvStepReturn:
        return self._outcome(*self.env.step_wait())

    def _outcome(self, observation: Any, reward: Any, dones: Any, infos: Any) -> VecEnvStepReturn:
        observation, reward, dones = self._observation(observation), np.array(reward), np.array(dones, bool)
        require_finite("reward", reward)
        for env in np.flatnonzero(dones).tolist():
            if (final := infos[env].get("terminal_observation")) is not None:
                for field in self.sensor.fields:
                    require_finite(f"terminal {field.name}", np.array([field.pick(final)]), env)
        return observation, reward, dones, infos

    def _observation(self, observation: Any) -> Any:
        """A copy of the declared fields."""
        parts = {field.key: np.array(field.pick(observation)) for field in self.sensor.fields}
        for field in self.sensor.fields:
            require_finite(field.name, parts[field.key])
        return parts.get(None, parts)


class Plant(VecEnvWrapper):
    """Wraps the training environment while `learn` steps it, and leaves it as it was for everyone else."""

    def __init__(self, env: VecEnv, sensor: Sensor) -> None:
        # The base class would ask the environment for attributes, which not every one can answer.
        vars(self).update(venv=env, num_envs=env.num_envs, class_attributes={})
        self._normalizer, self._sensor = unwrap_vec_normalize(env), sensor
        layers = list(_layers(env))
        self._dummies = [layer for layer in layers if isinstance(layer, DummyVecEnv)]
        self._cores = [layer for layer in layers if isinstance(layer, gym.Env) and not isinstance(layer, gym.Wrapper)]
        self._counters = [(layer, name) for layer in layers for kind, name in COUNTERS.items() if isinstance(layer, kind)]
        self._marks = self._counts(), self._attributes()
        self._raw: dict[str, Any] = {}
        self._shared = False

    @override
    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("venv"), name)

    @override
    def reset(self) -> Any:
        return self._call("reset")

    @override
    def step(self, actions: np.ndarray) -> VecEnvStepReturn:
        return self._call("step", actions)

    @override
    def step_wait(self) -> VecEnvStepReturn:
        return self._call("step_wait")

    def _call(self, method: str, *arguments: Any) -> Any:
        normalizer, env = self._normalizer, self.venv
        with ExitStack() as stack:
            for layer in self._dummies:
                stack.enter_context(swapped(layer, "envs", [_Copying(each) for each in layer.envs]))
            if normalizer:
                stack.enter_context(swapped(normalizer, "venv", _Checked(normalizer.venv, self._sensor)))
            result = getattr(env if normalizer else _Checked(env, self._sensor), method)(*arguments)
        self._raw = {name: getattr(normalizer, name) for name in ("old_obs", "old_reward")} if normalizer else {}
        self._marks = self._counts(), self._attributes()
        return result

    def watch(self, callback: BaseCallback) -> None:
        """Find out whether `callback` evaluates on this very plant, which need show no trace of that."""
        ours = {id(layer) for layer in _layers(self.venv)}
        self._shared = any(id(layer) in ours for env in _evaluated(callback) for layer in _layers(env))

    def was_moved(self, suspect: bool) -> bool:
        """Whether someone else has stepped or reset the environment since we last did.

        :param suspect: the model has been asked for actions meanwhile, so any change in the environment counts
        """
        counts, attributes = self._marks
        return not _same(counts, self._counts()) or (suspect and (self._shared or not _same(attributes, self._attributes())))

    def recall_step(self) -> None:
        """Give `VecNormalize` back the raw values of our last step, from which Stable-Baselines3 stores it."""
        if self._normalizer:
            vars(self._normalizer).update(self._raw)

    def _counts(self) -> list[Any]:
        values = [vars(layer).get(name) for layer, name in self._counters]
        return [part for value in values for part in (value if isinstance(value, list) else [value])]

    def _attributes(self) -> list[Any]:
        return [_mark(value) for core in self._cores for value in list(vars(core).values())]


def _mark(value: Any) -> Any:
    """What shows a change of `value`, even one in place."""
    if isinstance(value, np.ndarray):
        return value.tobytes() if value.nbytes <= WATCHED_BYTES else value
    if isinstance(value, np.random.Generator):
        return str(value.bit_generator.state["state"]).encode()
    return len(value) if isinstance(value, list | deque) else value


def _evaluated(callback: object) -> Iterator[VecEnv]:
    """The environments that `callback`, and those inside it, evaluate on."""
    if isinstance(env := getattr(callback, "eval_env", None), VecEnv):
        yield env
    for inner in [getattr(callback, "callback", None), *getattr(callback, "callbacks", [])]:
        if isinstance(inner, BaseCallback):
            yield from _evaluated(inner)


def _layers(env: VecEnv | gym.Env) -> Iterator[VecEnv | gym.Env]:
    """`env` and all that it wraps in this process."""
    yield env
    attributes = vars(env)
    for inner in env.envs if isinstance(env, DummyVecEnv) else [attributes.get("venv"), attributes.get("env")]:
        if isinstance(inner, VecEnv | gym.Env):
            yield from _layers(inner)


def _same(before: list[Any], after: list[Any]) -> bool:
    return len(before) == len(after) and all(
        old is new or (type(old) is type(new) and isinstance(old, bytes | int) and old == new)
        for old, new in zip(before, after, strict=True)
    )
