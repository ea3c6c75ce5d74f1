"""Incremental Reinforcement Learning as a Stable-Baselines3 algorithm."""

import inspect
import math
import warnings
from collections.abc import Callable, Mapping
from copy import replace
from typing import Any, ClassVar, Self, override

import numpy as np
import torch
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule, TrainFreq
from stable_baselines3.common.vec_env import VecTransposeImage, unwrap_vec_wrapper

from sb3_irl.adapters.migration import FORMAT_VERSION
from sb3_irl.adapters.spaces import actions_of, fields_of
from sb3_irl.adapters.time_step import Origin
from sb3_irl.algorithm.persistence import Persistent
from sb3_irl.config.checks import refuse_unknown
from sb3_irl.config.config import Config
from sb3_irl.config.options import DECLARATIONS, Task
from sb3_irl.data import buffers
from sb3_irl.data.replay import is_sequential
from sb3_irl.deploy import Controller
from sb3_irl.policies import CnnPolicy, IRLPolicy, MlpPolicy, MultiInputPolicy, network_options
from sb3_irl.units.sensor import Observation


class IRL(Persistent):
    """Incremental Reinforcement Learning: the action follows a learned SDE, and a second SDE models the plant.

    SAC's arguments keep their names, order and meaning. None takes the preset's value.
    docs/irl.md lists every argument; these are the ones that most users need.

    :param preset: "default", or "paper" for the method as published
    :param dt: seconds a step; None reads it from the environment
    :param smoothness: the cost of moving the action, relative to a typical reward; 0 is none, and "auto" follows the task
    :param max_rate: a hard limit in action units a second, as a scalar or one for each dimension
    :param delay: the plant's own delay, in steps between sending an action and observing its effect
    :param observer: True if the observation is not the state: it may be noisy, partial or of varying age
    :param track: {measured: set point}, as indices of the observation or keys of a `Dict`, to follow with no offset
    :param guide: an existing controller, from observation to action, to start from and to fall back on
    :param constraints: a `Box` on the observation, with infinities where free, to stay inside while learning too
    :param real_time: True if the plant sets the pace, so that updates must never hold up an action
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }

    def __init__(
        self,
        policy: str | type[IRLPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule | None = None,
        buffer_size: int | None = None,
        learning_starts: int | None = None,
        batch_size: int | None = None,
        tau: float | None = None,
        gamma: float | None = None,
        train_freq: int | tuple[int, str] | None = None,
        gradient_steps: int | None = None,
        action_noise: ActionNoise | None = None,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int | None = None,
        ent_coef: str | float | None = None,
        target_update_interval: int | str | None = None,
        target_entropy: str | float | None = None,
        use_sde: bool = False,
        sde_sample_freq: int = -1,
        use_sde_at_warmup: bool = False,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: torch.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        preset: str | None = None,
        dt: float | None = None,
        smoothness: str | float | None = None,
        max_rate: Any = None,
        delay: int | None = None,
        observer: bool | None = None,
        track: Mapping[Any, Any] | None = None,
        guide: Callable[[Any], Any] | None = None,
        constraints: Any = None,
        real_time: bool | None = None,
        terms: dict[str, float] | None = None,
        update_ratio: float | None = None,
        policy_delay: int | None = None,
        pessimism: float | None = None,
        collocation_ratio: float | None = None,
        lipschitz_bound: float | None = None,
        warmup_correlation: float | None = None,
        warmup_std: float | None = None,
        noise_correlation: float | None = None,
        reference_dt: float | None = None,
        increment: str | None = None,
        timing: str | None = None,
        diffusion: str | None = None,
        storage: str | None = None,
        **unknown: Any,
    ) -> None:
        arguments = locals()
        given = {name: arguments[name] for name in DECLARATIONS}
        refuse_unknown("IRL", unknown, inspect.signature(IRL).parameters)
        if env is not None:
            env = self._wrap_env(maybe_make_env(env, verbose), verbose)
        elif _init_setup_model:
            raise ValueError("IRL needs an environment; got env=None")
        super().__init__(
            policy,
            env,
            0.0,
            action_noise=action_noise,
            replay_buffer_class=replay_buffer_class,
            replay_buffer_kwargs=replay_buffer_kwargs,
            optimize_memory_usage=optimize_memory_usage,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            device=device,
            support_multi_env=True,
            seed=seed,
            sde_support=False,
        )
        self.use_sde, self.sde_sample_freq, self.use_sde_at_warmup = use_sde, sde_sample_freq, use_sde_at_warmup
        self.format_version = FORMAT_VERSION
        self.experience, self._updates_owed = 0, 0.0
        self._observation_stats, self._collector_state = {}, {}
        if env is not None:
            transposer = unwrap_vec_wrapper(env, VecTransposeImage)
            self._raw_space = (transposer.venv if transposer else env).observation_space
            step, origin = Origin.find(env, dt is not None)
            self._dt_origin = origin
            buffers.adopt_arguments(given, self.replay_buffer_kwargs)
            config = Config.of(Task(len(actions_of(env.action_space).low), step, env.num_envs), **given)
            size = sum(math.prod(field.shape) for field in fields_of(env.observation_space)) + config.options.task.n_actions
            self.policy_kwargs = network_options(config.options, {} if policy_kwargs is None else policy_kwargs, size)
            self._configure(config)
        if _init_setup_model:
            self._setup_model()
            if self.policy.encoder.n_learned and "collocation" not in (terms or {}):
                self.terms = {"collocation": 0}  # learned features move faster than the ESE can follow
            if n_steps is not None and self.n_steps > 1 and not is_sequential(self.replay_buffer):
                warnings.warn(f"n_steps={n_steps} is ignored: this replay buffer gives its own targets.", stacklevel=2)

    @override
    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str = "IRL",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """As in SAC, except that the warm-up and the schedules follow `experience`, so short calls add up."""
        with self._tutored():
            total_timesteps, callback = self._setup_learn(
                total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
            )
            callback.on_training_start(locals(), globals())
            while self.num_timesteps < total_timesteps:
                assert isinstance(self.train_freq, TrainFreq)
                rollout = self.collect_rollouts(
                    self._ready_plant(), callback, self.train_freq, self.replay_buffer, self.action_noise, 0, log_interval
                )
                if not rollout.continue_training:
                    break
                self._consult_tutor()
                if updates := self._updates_due(rollout.episode_timesteps, self.num_timesteps >= total_timesteps):
                    self.train(gradient_steps=updates, batch_size=self.batch_size)
        callback.on_training_end()
        self.policy.forget()
        return self

    def controller(
        self, dt: float | None = None, delay: int | None = None, max_rate: Any = None, max_age: int | None = None
    ) -> Controller:
        """A deterministic controller for deployment, detached from further training. None means as trained.

        :param dt: seconds between calls
        :param delay: the plant's delay in steps of `dt`; None keeps the trained delay in seconds
        :param max_rate: a hard limit in action units a second
        :param max_age: by how many steps a reading may be older than `delay` says, or missing
        """
        plant = replace(self.policy.design.trained, sure=Origin(*self._dt_origin).sure).deployed(dt, delay, max_rate, max_age)
        raw = {field.key: field.shape for field in fields_of(self._raw_space)}
        moved = tuple(field.key or "" for field in self.policy.encoder.sensor.fields if field.shape != raw[field.key])
        return self.policy.controller(plant, self._current_stats(), moved)

    def forecast(self, observation: Observation, actions: Any) -> tuple[np.ndarray, np.ndarray]:
        """The ESE's mean and standard deviation of the observations that follow as `actions` take effect.

        :param observation: as for `predict`; one, or a batch of B
        :param actions: a plan in the environment's units, (T, *action shape) or (B, T, *action shape)
        :return: two arrays (T, *observation shape) or (B, T, *observation shape). Unless the observation is a
            plain `Box`, they hold flat features in its place.
        """
        return self.policy.forecast(observation, actions)
