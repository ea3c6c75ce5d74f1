"""Incremental Reinforcement Learning as a Stable-Baselines3 algorithm."""

import inspect
import io
import math
import warnings
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise, VectorizedActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import get_obs_shape
from stable_baselines3.common.save_util import load_from_pkl
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule, TrainFreq
from stable_baselines3.common.vec_env import VecTransposeImage, unwrap_vec_wrapper

from sb3_irl import batches, buffers, normalization, options, pacing
from sb3_irl.actuator import action_bounds
from sb3_irl.checks import refuse_unknown, require_finite_step
from sb3_irl.collector import Collector
from sb3_irl.controller import Controller
from sb3_irl.core.learner import Learner
from sb3_irl.core.settings import Settings
from sb3_irl.persistence import FORMAT_VERSION, atomic_file, require_readable
from sb3_irl.policies import CnnPolicy, IRLPolicy, MlpPolicy, MultiInputPolicy, Observation

File = str | Path | io.BufferedIOBase

PERSISTENCE_INTERVAL = 256


class IRL(OffPolicyAlgorithm):
    """Incremental Reinforcement Learning: the action follows a learned SDE, and a second SDE models the plant.

    SAC's arguments keep their names, order and meaning. None takes the preset's value.
    docs/irl.md lists every argument; these are the ones that most users need.

    :param preset: "default", or "paper" for the method as published
    :param dt: seconds a step; None reads it from the environment
    :param smoothness: the cost of moving the action, relative to a typical reward; 0 is none
    :param max_rate: a hard limit in action units a second, as a scalar or one for each dimension
    :param delay: the plant's own delay, in steps between sending an action and observing its effect
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    policy: IRLPolicy
    replay_buffer: ReplayBuffer
    # Set by `options.resolve`.
    dt: float
    reference_dt: float
    max_rate: Any
    delay: int
    smoothness: float
    terms: dict[str, float]
    ent_coef: str | float
    target_entropy: float
    target_update_interval: int | str
    update_ratio: float
    policy_delay: int
    pessimism: float
    collocation_ratio: float
    lipschitz_bound: float
    warmup_correlation: float
    warmup_std: float
    noise_correlation: float
    increment: str
    timing: str
    diffusion: str
    storage: str

    def __init__(
        self,
        policy: str | type[IRLPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule | None = None,
        buffer_size: int = 1_000_000,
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
        preset: str = "default",
        dt: float | None = None,
        smoothness: float | None = None,
        max_rate: Any = None,
        delay: int = 0,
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
        arguments = dict(locals())
        refuse_unknown("IRL", unknown, inspect.signature(IRL).parameters)
        if env is not None:
            env = self._wrap_env(maybe_make_env(env, verbose), verbose)
            action_bounds(env.action_space)  # before SB3's own refusals, which name no remedy
        super().__init__(
            policy,
            env,  # type: ignore[arg-type]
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
        vars(self).update({name: arguments[name] for name in (*options.RULES, *options.GSDE, "max_rate")})
        self.preset = preset
        if n_steps is None:  # SB3's other way to ask for it
            self.n_steps = self.replay_buffer_kwargs.get("n_steps")  # type: ignore[assignment]
        self.format_version = FORMAT_VERSION
        #: Transitions collected in the model's whole life. Unlike `num_timesteps`, `learn` never resets it.
        self.experience = 0
        #: For each option with a head start: its final value, and its first factor (for one that grows, its first value).
        self.head_start: dict[str, list[float]] = {}
        self._structure: dict[str, Any] = {}
        self._observation_stats: normalization.Stats = {}
        self._updates_owed = 0.0
        self._needs_reset = False
        self._collector = Collector()
        self._collector_state: dict[str, Any] = {}
        if env is not None:
            transposer = unwrap_vec_wrapper(env, VecTransposeImage)
            self._raw_space = (transposer.venv if transposer else env).observation_space
        elif _init_setup_model:
            raise ValueError("IRL needs an environment; got env=None")
        if _init_setup_model:
            self._setup_model()
            if self.policy.encoder.n_learned and "collocation" not in (terms or {}):
                self.terms["collocation"] = 0.0  # learned features move faster than the ESE can follow
            if n_steps is not None and self.n_steps > 1 and not buffers.is_sequential(self.replay_buffer):
                warnings.warn(f"n_steps={n_steps} is ignored: this replay buffer gives one-step targets.", stacklevel=2)

    # Set-up. `load` overwrites the attributes and then calls `_setup_model`, so all checks belong there.

    @property
    def h(self) -> float:
        """The environment's step in reference steps."""
        return self.dt / self.reference_dt

    @property
    def n_actions(self) -> int:
        return len(action_bounds(self.action_space)[0])

    def _setup_model(self) -> None:
        require_readable("model", self.format_version)
        if not issubclass(self.policy_class, IRLPolicy):
            raise ValueError(f"policy must be one of {list(self.policy_aliases)} or an IRLPolicy; got {self.policy_class}")
        options.resolve(self)
        normalization.require_outermost(self._vec_normalize_env, self.observation_space)
        self._convert_train_freq()
        self._setup_lr_schedule()
        vars(self._collector).update(self._collector_state)
        self.set_random_seed(self.seed)
        plant = {name: getattr(self, name) for name in options.PLANT}
        policy = self.policy_class(self.observation_space, self.action_space, self.lr_schedule, **self.policy_kwargs, **plant)
        self.policy = policy.to(self.device)
        networks = policy.networks
        networks.set_temperature(options.initial_temperature(self.ent_coef))
        self.actor, self.critic, self.critic_target = networks.actor, networks.critic, networks.critic_target
        self._learner = Learner(networks, policy.optimizer)
        if self.replay_buffer is None:
            self.replay_buffer = self._make_buffer(self.buffer_size)

    def _make_buffer(self, size: int) -> ReplayBuffer:
        is_dict, extra = isinstance(self.observation_space, spaces.Dict), dict(self.replay_buffer_kwargs)
        kind = self.replay_buffer_class or (DictReplayBuffer if is_dict else ReplayBuffer)
        if self.storage == "bernoulli":
            if kind is not ReplayBuffer or self.optimize_memory_usage:
                raise ValueError(
                    "storage='bernoulli' takes no Dict observations, replay_buffer_class or optimize_memory_usage. "
                    "Pass storage='uniform'."
                )
            kind = buffers.BernoulliReplayBuffer
        if issubclass(kind, HerReplayBuffer):
            extra["env"] = self.env  # needed only to sample, so a model loads without one
        latent = spaces.Box(-1, 1, (self.n_actions,))
        extra |= {"n_envs": self.n_envs, "optimize_memory_usage": self.optimize_memory_usage}
        return kind(size, self.observation_space, latent, device=self.device, **extra)

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        # The experience is mixed in, so that a resumed run does not replay its first noise.
        self._collector.random = np.random.default_rng([np.random.randint(2**31), self.experience])

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        super().set_env(env, force_reset)
        self._observation_stats = {}
        self.policy.forget()

    def set_parameters(self, load_path_or_dict: Any, exact_match: bool = True, device: torch.device | str = "auto") -> None:
        super().set_parameters(load_path_or_dict, exact_match, device)
        self.policy.forget()

    # Learning.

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
        total_timesteps, callback = self._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        callback.on_training_start(locals(), globals())
        assert self.env is not None and isinstance(self.train_freq, TrainFreq)
        while self.num_timesteps < total_timesteps:
            rollout = self.collect_rollouts(
                self.env, callback, self.train_freq, self.replay_buffer, self.action_noise, self.learning_starts, log_interval
            )
            if not rollout.continue_training:
                break
            if updates := self._updates_due(rollout.episode_timesteps, self.num_timesteps >= total_timesteps):
                self.train(gradient_steps=updates, batch_size=self.batch_size)
        callback.on_training_end()
        self.policy.forget()
        return self

    def train(self, gradient_steps: int, batch_size: int = 128) -> None:
        policy, buffer, learner, settings = self.policy, self.replay_buffer, self._learner, self._settings()
        normalizer = self._vec_normalize_env
        policy.set_training_mode(True)
        self._update_learning_rate(policy.optimizer)
        tau, interval = min(self.tau * pacing.boost(self, "tau"), 1.0), self.target_update_interval
        if isinstance(interval, str):
            learner.update_target(tau)
        policy_delay = round(self.policy_delay * pacing.boost(self, "policy_delay"))
        numbers = range(self._n_updates, self._n_updates + gradient_steps)
        # Learned features change with every update, so their updates share nothing.
        size = 1 if policy.encoder.n_learned else pacing.round_size(self)
        n_rounds = max(gradient_steps // size, min(gradient_steps, 1))
        for part in (numbers[i * gradient_steps // n_rounds : (i + 1) * gradient_steps // n_rounds] for i in range(n_rounds)):
            paths = buffers.sample(buffer, len(part) * batch_size, self.n_steps, settings.gamma, settings.lagged, normalizer)
            learner.update(settings, batches.encode(policy, buffer, paths), part, policy_delay)
            if isinstance(interval, int):
                learner.update_target(tau, sum(number % interval == 0 for number in part))
            if any(number % PERSISTENCE_INTERVAL == 0 for number in part):
                batches.measure_persistence(policy, buffer, normalizer)
            self._n_updates = part.stop
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("train/gamma", settings.gamma)
        self.logger.record("train/smoothness", settings.smoothness)
        self.logger.record("train/ent_coef", math.exp(policy.networks.log_temperature.item()))
        for name, value in learner.losses.items():
            self.logger.record(f"train/{name}_loss", value)

    def _settings(self) -> Settings:
        tuned = isinstance(self.ent_coef, str)
        if not tuned:
            self.policy.networks.set_temperature(float(self.ent_coef))
        settings = Settings(
            terms=pacing.weights(self) | ({} if tuned else {"temperature": 0.0}),
            h=self.h,
            gamma=pacing.discount(self),
            n_steps=self.n_steps,
            lagged=self.policy.law.lagged,
            smoothness=self.smoothness,
            target_entropy=self.target_entropy,
            pessimism=self.pessimism,
            collocation_ratio=self.collocation_ratio * pacing.boost(self, "collocation_ratio"),
            lipschitz_bound=self.lipschitz_bound,
            scarcity=pacing.scarcity(self),
        )
        return replace(settings, smoothness=pacing.smoothness(self, settings, self._collector.activity))

    def _updates_due(self, n_collected: int, finishing: bool) -> int:
        """Updates paced by `update_ratio` are saved up until they fill a round."""
        self._updates_owed += pacing.updates_earned(self, n_collected)
        updates = int(self._updates_owed)
        if updates < pacing.round_size(self) and self.gradient_steps < 0 and not finishing:
            return 0
        self._updates_owed -= updates
        return updates if updates and buffers.can_sample(self.replay_buffer) else 0

    def _update_learning_rate(self, optimizers: Any) -> None:
        rate = self.lr_schedule(self._current_progress_remaining) * pacing.boost(self, "learning_rate")
        self.logger.record("train/learning_rate", rate)
        for group in optimizers.param_groups:
            group["lr"] = rate * group["share"]

    def dump_logs(self) -> None:
        self.logger.record("rollout/roughness", self._collector.pop_roughness())
        super().dump_logs()

    # Collection.

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "IRL",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        self.policy.forget()
        if isinstance(self.action_noise, VectorizedActionNoise) and self.action_noise.n_envs != self.n_envs:
            self.action_noise = self.action_noise.base_noise
        if (
            reset_num_timesteps
            or self._needs_reset
            or self._collector.memory.shape != (self.n_envs, self.policy.law.memory_size)
        ):
            self._last_obs = None
        if self._last_obs is not None:
            return super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)
        buffers.cut(self.replay_buffer)
        self._collector.reset(self.policy, self.n_envs)
        self._open_step()
        result = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)
        self._close_step(self._last_obs, np.zeros(0), [])
        return result

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        assert self._last_obs is not None
        self._open_step()
        warming = self.experience < learning_starts
        correlation, std = (self.warmup_correlation, self.warmup_std) if warming else (self.noise_correlation, None)
        return self._collector.act(self.policy, self._last_obs, correlation**self.h, std, action_noise)

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: Observation,
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        self._close_step(new_obs, reward, infos)
        replay_buffer.timeouts[replay_buffer.pos] = 0  # a mark of `cut`, which not every buffer overwrites
        super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)
        self._collector.restart(dones)
        self.experience += len(dones)

    def _open_step(self) -> None:
        """Until the step is stored, an error or a callback's stop would leave the environment somewhere unknown."""
        self._needs_reset = True
        self._undo_statistics = normalization.checkpoint(self._vec_normalize_env)

    def _close_step(self, observation: Any, reward: np.ndarray, infos: list[dict[str, Any]]) -> None:
        """Refuse what is not finite, and take it back out of `VecNormalize`'s statistics."""
        if wrapper := self._vec_normalize_env:
            observation, reward = wrapper.old_obs, wrapper.old_reward if infos else reward
        try:
            require_finite_step(observation, reward, infos)
        except ValueError:
            self._undo_statistics()
            raise
        self._needs_reset = False

    # Use.

    def controller(self, dt: float | None = None, delay: int | None = None, max_rate: Any = None) -> Controller:
        """A deterministic controller for deployment, detached from further training. None means as trained.

        :param dt: seconds between calls
        :param delay: the plant's delay in steps of `dt`; None keeps the trained delay in seconds
        :param max_rate: a hard limit in action units a second
        """
        return Controller(self.policy, self._raw_space, self._current_observation_stats(), dt, delay, max_rate)

    def forecast(self, observation: Observation, actions: Any) -> tuple[np.ndarray, np.ndarray]:
        """The ESE's mean and standard deviation of the observations that follow as `actions` take effect.

        :param observation: as for `predict`; one, or a batch of B
        :param actions: a plan in the environment's units, (T, *action shape) or (B, T, *action shape)
        :return: two arrays (T, *observation shape) or (B, T, *observation shape). Unless the observation is a
            plain `Box`, they hold flat features in its place.
        """
        return self.policy.forecast(observation, actions)

    def _current_observation_stats(self) -> normalization.Stats:
        wrapper = self._vec_normalize_env
        return self._observation_stats if wrapper is None else normalization.observation_stats(wrapper)

    # Files.

    def save(self, path: File, exclude: Any = None, include: Any = None) -> None:
        """Save the model. An interrupted save leaves the earlier file whole."""
        self._observation_stats = self._current_observation_stats()
        self._collector_state = {name: getattr(self._collector, name) for name in Collector.SAVED}
        with atomic_file(path, ".zip") as file:
            super().save(file, exclude, include)

    @classmethod
    def load(cls, path: File, *args: Any, **kwargs: Any) -> Self:
        signatures = (inspect.signature(each).parameters for each in (OffPolicyAlgorithm.load, cls, IRL))
        refuse_unknown("IRL.load", kwargs, [*chain(*signatures), "n_envs", "observation_space", "action_space"])
        return super().load(path, *args, **kwargs)

    def save_replay_buffer(self, path: File) -> None:
        """Save the buffer. An interrupted save leaves the earlier file whole."""
        self.replay_buffer.format_version = FORMAT_VERSION  # type: ignore[attr-defined]
        with atomic_file(path, ".pkl") as file:
            super().save_replay_buffer(file)

    def load_replay_buffer(self, path: File, truncate_last_traj: bool = True) -> None:
        """Load a buffer, whatever number of environments filled it. One that does not fit changes nothing.

        With `truncate_last_traj`, its last episodes end there and the next `learn` starts new ones.
        """
        loaded, shapes = load_from_pkl(path, self.verbose), (get_obs_shape(self.observation_space), self.n_actions)
        require_readable("replay buffer", getattr(loaded, "format_version", FORMAT_VERSION))
        if not isinstance(loaded, ReplayBuffer) or (loaded.obs_shape, loaded.action_dim) != shapes:
            raise ValueError(f"{path} is not a replay buffer for observations {shapes[0]} and {shapes[1]} actions")
        loaded.device = self.device
        if isinstance(loaded, HerReplayBuffer):
            loaded.env = self.env
            if truncate_last_traj:
                loaded.truncate_last_trajectory()
        if loaded.n_envs != self.n_envs or buffers.is_thinned(loaded) != (self.storage == "bernoulli"):
            source, loaded = loaded, self._make_buffer(max(self.buffer_size, loaded.size() * loaded.n_envs + self.n_envs))
            buffers.refill(loaded, source)
        self.replay_buffer = loaded
        self._needs_reset |= truncate_last_traj
        self.experience = max(self.experience, loaded.size() * loaded.n_envs)

    def _excluded_save_params(self) -> list[str]:
        derived = ["actor", "critic", "critic_target", "_learner", "_collector", "_undo_statistics"]
        return super()._excluded_save_params() + derived

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []
