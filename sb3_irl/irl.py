"""Incremental Reinforcement Learning as a Stable-Baselines3 algorithm."""

import inspect
import warnings
from collections.abc import Iterable
from copy import deepcopy, replace
from itertools import chain
from typing import Any, ClassVar, Self, override

import numpy as np
import torch
from gymnasium import Space
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise, VectorizedActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import get_obs_shape
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule, TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.utils import FloatSchedule, check_for_correct_spaces
from stable_baselines3.common.vec_env import VecEnv, VecTransposeImage, unwrap_vec_normalize, unwrap_vec_wrapper

from sb3_irl.adapters import saving, vec_normalize
from sb3_irl.adapters.migration import FORMAT_VERSION, migrate_model
from sb3_irl.adapters.saving import File
from sb3_irl.adapters.spaces import actions_of, fields_of
from sb3_irl.adapters.time_step import Origin
from sb3_irl.config.checks import Rate, refuse_unknown
from sb3_irl.config.config import Config
from sb3_irl.config.options import DECLARATIONS, Options, Task, initial_temperature
from sb3_irl.data import buffers
from sb3_irl.data.collector import Collector
from sb3_irl.data.plant import Plant
from sb3_irl.data.replay import Replay, can_sample, is_sequential, swapped
from sb3_irl.deploy import Controller
from sb3_irl.deploy.step import Stats
from sb3_irl.learning import pacing
from sb3_irl.learning.learner import Learner
from sb3_irl.policies import FROM_MODEL, CnnPolicy, IRLPolicy, MlpPolicy, MultiInputPolicy, network_options
from sb3_irl.units.sensor import Observation

#: SAC's arguments for gSDE, with the values that turn it off.
GSDE = {"use_sde": False, "sde_sample_freq": -1, "use_sde_at_warmup": False}
GUARDED = frozenset({"lr_schedule", "policy_kwargs", *DECLARATIONS})


class IRL(OffPolicyAlgorithm):
    """Incremental Reinforcement Learning: the action follows a learned SDE, and a second SDE models the plant.

    SAC's arguments keep their names, order and meaning. None takes the preset's value.
    docs/irl.md lists every argument; these are the ones that most users need.

    :param preset: "default", or "paper" for the method as published
    :param dt: seconds a step; None reads it from the environment
    :param smoothness: the cost of moving the action, relative to a typical reward; 0 is none, and "auto" follows the task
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
    # Every option is an attribute, which holds its final value and checks what is assigned to it.
    dt: float
    max_rate: Rate | None
    delay: int
    smoothness: str | float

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
        self.use_sde, self.sde_sample_freq, self.use_sde_at_warmup = use_sde, sde_sample_freq, use_sde_at_warmup
        self.format_version = FORMAT_VERSION
        #: Transitions collected in the model's whole life. Unlike `num_timesteps`, `learn` never resets it.
        self.experience = 0
        self._observation_stats: Stats = {}
        self._updates_owed = 0.0
        #: Set until a step is stored, since an error or a callback's stop would leave the plant somewhere unknown.
        self._needs_reset = False
        self._plant: Plant | None = None
        self._collector_state: dict[str, Any] = {}
        #: What a file held as another Python's bytecode, and `learn` needs; and the options that `load` was given.
        self._withheld: list[str] = []
        self._amendments: dict[str, Any] = {}
        if env is not None:
            transposer = unwrap_vec_wrapper(env, VecTransposeImage)
            self._raw_space = (transposer.venv if transposer else env).observation_space
            step, origin = Origin.find(env, dt is not None)
            self._dt_origin: tuple[str, bool, float | None] = origin
            buffers.adopt_arguments(given, self.replay_buffer_kwargs)
            config = Config.of(Task(len(actions_of(env.action_space).low), step), **given)
            self.policy_kwargs = network_options(config.options.preset, {} if policy_kwargs is None else policy_kwargs)
            self._configure(config)
        if _init_setup_model:
            self._setup_model()
            if self.policy.encoder.n_learned and "collocation" not in (terms or {}):
                self.terms = {"collocation": 0}  # learned features move faster than the ESE can follow
            if n_steps is not None and self.n_steps > 1 and not is_sequential(self.replay_buffer):
                warnings.warn(f"n_steps={n_steps} is ignored: this replay buffer gives its own targets.", stacklevel=2)

    # Options.

    @property
    def options(self) -> Options:
        """All options, with their final values."""
        return self._config.options

    def __setattr__(self, name: str, value: Any) -> None:
        if name in GUARDED and "_learner" in vars(self):
            self._amend({"learning_rate" if name == "lr_schedule" else name: value})
        else:
            super().__setattr__(name, value)

    def _amend(self, given: dict[str, Any], loading: bool = False) -> None:
        """Change options whole, or not at all."""
        networks = given.pop("policy_kwargs", {})
        if any(value != self.policy_kwargs.get(name) for name, value in networks.items()):
            raise ValueError(f"policy_kwargs={networks} does not fit this model's networks, which have {self.policy_kwargs}")
        dt, origin = Origin(*self._dt_origin).on(self.env, self.options, given.pop("dt", None))
        config = self._config.restate_step(dt).amend(loading, **given)
        if not loading and config.options.ent_coef not in (self.options.ent_coef, "auto"):
            self.policy.networks.set_temperature(initial_temperature(config.options.ent_coef))
        self._dt_origin, self._withheld = origin, [name for name in self._withheld if name not in given]
        self._configure(config)

    def _configure(self, config: Config) -> None:
        """Mirror `config` in the attributes that Stable-Baselines3 reads and saves."""
        options, (count, unit) = config.options, config.options.train_freq
        if self.env is not None and self.env.num_envs > 1 and unit == "episode":
            raise ValueError(f"train_freq={options.train_freq} needs one environment; got {self.n_envs}. Count it in steps.")
        derived = {
            "train_freq": TrainFreq(count, TrainFrequencyUnit(unit)),
            "lr_schedule": FloatSchedule(options.learning_rate),
        }
        vars(self).update(config.record() | derived, _dt_origin=tuple(self._dt_origin))
        self._config = config
        if "policy" in vars(self):
            self.policy.restate_step(options.dt, options.reference_dt)

    # Set-up.

    @override
    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        """Refuse a space before Stable-Baselines3 does, which names no remedy."""
        if hasattr(env, "action_space") and isinstance(env.action_space, Space):
            actions_of(env.action_space)
            fields_of(env.observation_space)
        return OffPolicyAlgorithm._wrap_env(env, verbose, monitor_wrapper)

    @override
    def _setup_model(self) -> None:
        if amendments := self._amendments:  # `load` has overwritten the attributes
            migrate_model(vars(self))
            self._config = Config.from_record(Task(len(actions_of(self.action_space).low), self.dt), vars(self))
            self._amendments = {}
            self._amend({name: value for name, value in amendments.items() if value is not None}, loading=True)
        for name, off in GSDE.items():
            if (value := getattr(self, name)) != off:
                raise ValueError(f"{name}={value!r} asks for gSDE. IRL's exploration is already smooth: remove the argument.")
        if not issubclass(self.policy_class, IRLPolicy):
            raise ValueError(f"policy must be one of {list(self.policy_aliases)} or an IRLPolicy; got {self.policy_class}")
        if self.env is not None:
            self._meet(self.env)
        if self.verbose:
            print(f"Using dt={self.dt:g} s, from {self._dt_origin[0]}")
        super().set_random_seed(self.seed)
        plant = {name: getattr(self.options, name) for name in FROM_MODEL}
        policy = self.policy_class(self.observation_space, self.action_space, self.lr_schedule, **self.policy_kwargs, **plant)
        Origin(*self._dt_origin).require_sure(self.options)
        self.policy = policy = policy.to(self.device)
        networks = policy.networks
        networks.set_temperature(initial_temperature(self.options.ent_coef))
        self.actor, self.critic, self.critic_target = networks.actor, networks.critic, networks.critic_target
        self._collector = Collector(policy.encoder, networks, policy.law, policy.actuator)
        vars(self._collector).update(self._collector_state)
        self._collector.seed(self.experience)
        if self.replay_buffer is None:
            self.replay_buffer = self._make_buffer(self.buffer_size)
        self._learner = Learner(policy.encoder, networks, policy.law, policy.optimizer)

    def _meet(self, env: VecEnv) -> None:
        """Refuse an environment whose observations would mean something else to the networks."""
        wrapper = unwrap_vec_normalize(env)
        vec_normalize.require_outermost(wrapper, self.observation_space)
        if self._n_updates:
            vec_normalize.require_alike(self._observation_stats, wrapper)
            vec_normalize.hand_over(self._observation_stats, self.experience, wrapper)

    def _make_buffer(self, size: int) -> ReplayBuffer:
        extra = {**self.replay_buffer_kwargs, "n_envs": self.n_envs, "optimize_memory_usage": self.optimize_memory_usage}
        return buffers.make(self.options, size, self.observation_space, self.replay_buffer_class, extra, self.env, self.device)

    @override
    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        self._collector.seed(self.experience)

    @override
    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        env = self._wrap_env(env, self.verbose)
        check_for_correct_spaces(env, self.observation_space, self.action_space)
        Origin(*self._dt_origin).on(env, self.options)
        self._observation_stats = self._current_stats()
        self._meet(env)
        super().set_env(env, force_reset)
        self._amend({})
        buffers.attach(self.replay_buffer, env)
        self._plant = None
        self.policy.forget()

    @override
    def set_parameters(self, load_path_or_dict: Any, exact_match: bool = True, device: torch.device | str = "auto") -> None:
        """Take over another model's weights, and with them its experience, so that `learn` goes on as it would."""
        source, before = load_path_or_dict, deepcopy(self.get_parameters())
        try:
            parameters: Any = deepcopy(source) if isinstance(source, dict) else saving.read_parameters(source, device)
            super().set_parameters(parameters, exact_match, device)
            experience, n_updates, normalized = self.policy.history.tolist()
            if n_updates >= 1 and self.env is not None:
                vec_normalize.require_alike(normalized, self._vec_normalize_env)
        except BaseException:
            super().set_parameters(before)  # type: ignore[arg-type]
            raise
        self.experience, self._n_updates = max(self.experience, int(experience)), max(self._n_updates, int(n_updates))
        self._learner.survey.expire()
        self.policy.forget()

    # Learning.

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
            if updates := self._updates_due(rollout.episode_timesteps, self.num_timesteps >= total_timesteps):
                self.train(gradient_steps=updates, batch_size=self.batch_size)
        callback.on_training_end()
        self.policy.forget()
        return self

    @override
    def train(self, gradient_steps: int, batch_size: int = 128) -> None:
        config, learner, wrapper = self._config, self._learner, self._vec_normalize_env
        if batch_size != self.batch_size:
            config = config.amend(batch_size=batch_size)
        self.policy.set_training_mode(True)
        learner.n_updates, source = self._n_updates, Replay(self.replay_buffer, wrapper)
        values = learner.train(config, source, gradient_steps, self.experience, self._current_progress_remaining)
        self._n_updates = learner.n_updates
        self.policy.history.copy_(torch.tensor([self.experience, self._n_updates, bool(wrapper and wrapper.norm_obs)]))
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, value in values.items():
            self.logger.record(f"train/{name}", value)

    def _updates_due(self, n_collected: int, finishing: bool) -> int:
        """Updates paced by `update_ratio` are saved up until they fill a round."""
        buffer = self.replay_buffer
        held = buffer.size() * buffer.n_envs, buffer.buffer_size * buffer.n_envs
        self._updates_owed += pacing.updates_earned(self._config, self.experience, n_collected, *held)
        updates = int(self._updates_owed)
        if (
            updates < pacing.round_size(self.options, self.experience, self.policy.encoder.size)
            and self.gradient_steps < 0
            and not finishing
        ):
            return 0
        self._updates_owed -= updates
        return updates if updates and can_sample(buffer) else 0

    @override
    def dump_logs(self) -> None:
        self.logger.record("rollout/roughness", self._collector.pop_roughness())
        super().dump_logs()

    # Collection.

    @override
    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "IRL",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        for name in self._withheld:
            raise ValueError(
                f"This model's {name} was saved as another Python's bytecode. Give it again: IRL.load(path, {name}=...)"
            )
        plant = self._ready_plant()
        self.policy.forget()
        if isinstance(self.action_noise, VectorizedActionNoise) and self.action_noise.n_envs != self.n_envs:
            self.action_noise = self.action_noise.base_noise
        self._needs_reset |= self._collector.memory.shape != (self.n_envs, self.policy.law.memory_size)
        if resets := reset_num_timesteps or self._last_obs is None:  # then the base class resets the plant
            self._end_episodes()
        with swapped(self, "env", plant):
            total_timesteps, _ = super()._setup_learn(total_timesteps, None, reset_num_timesteps, tb_log_name)
        self._needs_reset &= not resets
        callback = self._init_callback(callback, progress_bar)
        plant.watch(callback)
        return total_timesteps, callback

    def _ready_plant(self) -> Plant:
        if self.env is None:
            raise ValueError("This model has no environment. Pass one to IRL.load or to set_env.")
        if self._plant is None or self._plant.venv is not self.env:
            self._plant = Plant(self.env, self.policy.encoder.sensor)
        return self._plant

    def _end_episodes(self) -> None:
        self._needs_reset = True
        buffers.cut(self.replay_buffer)
        self._collector.reset(self.n_envs)

    @override
    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        plant, wrapper = self._ready_plant(), self._vec_normalize_env
        if self._needs_reset or self._last_obs is None or plant.was_moved(self.policy.consulted):
            self._end_episodes()
            self._last_obs = plant.reset()
            self._last_original_obs = wrapper.get_original_obs() if wrapper else None
        self._needs_reset = True
        self.policy.set_training_mode(False)
        vars(self.policy)["consulted"] = False
        return self._collector.act(self.options, self.experience, self._learner.survey.lost, self._last_obs, action_noise)  # type: ignore[arg-type]

    @override
    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: Observation,
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        self._ready_plant().recall_step()
        buffers.uncut(replay_buffer)
        super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)
        self._collector.restart(dones)
        self.experience += len(dones)
        self._needs_reset = False

    # Use.

    def controller(self, dt: float | None = None, delay: int | None = None, max_rate: Any = None) -> Controller:
        """A deterministic controller for deployment, detached from further training. None means as trained.

        :param dt: seconds between calls
        :param delay: the plant's delay in steps of `dt`; None keeps the trained delay in seconds
        :param max_rate: a hard limit in action units a second
        """
        plant = replace(self.policy.design.trained, sure=Origin(*self._dt_origin).sure).deployed(dt, delay, max_rate)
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

    def _current_stats(self) -> Stats:
        return self._observation_stats if self.env is None else vec_normalize.observation_stats(self._vec_normalize_env)

    # Files.

    @override
    def save(self, path: File, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """Save the model. An interrupted save leaves the earlier file whole."""
        self._observation_stats = self._current_stats()
        self._collector_state = {name: getattr(self._collector, name) for name in Collector.SAVED}
        self._needs_reset |= bool(self._plant and self._plant.was_moved(self.policy.consulted))
        with saving.writing(path, ".zip") as file:
            super().save(file, exclude, include)

    @override
    @classmethod
    def load(
        cls,
        path: File,
        env: GymEnv | None = None,
        device: torch.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """As in SAC. An option that is given, here or in `custom_objects`, is applied whole or refused."""
        known = chain(inspect.signature(cls).parameters, inspect.signature(IRL).parameters)
        refuse_unknown("IRL.load", kwargs, [*known, "n_envs", "observation_space", "action_space"])
        supplied, ours = (custom_objects or {}) | kwargs, {"policy_kwargs", *DECLARATIONS}
        with saving.reading(path, ".zip") as file:
            stand_ins, withheld = saving.stand_ins(file, supplied)
            objects = stand_ins | {name: value for name, value in (custom_objects or {}).items() if name not in ours}
            extra = {name: value for name, value in kwargs.items() if name not in ours}
            extra["_amendments"] = {name: supplied.get(name) for name in ours}
            model = super().load(file, env, device, objects, print_system_info, force_reset, **extra)
        model._withheld = sorted({*model._withheld, *withheld} - supplied.keys())
        if supplied.get("ent_coef") not in (None, "auto"):
            model.policy.networks.set_temperature(initial_temperature(model.options.ent_coef))
        return model

    @override
    def save_replay_buffer(self, path: File) -> None:
        """Save the buffer. An interrupted save leaves the earlier file whole."""
        self.replay_buffer.format_version = FORMAT_VERSION  # type: ignore[attr-defined]
        with saving.writing(path, ".pkl") as file:
            super().save_replay_buffer(file)

    @override
    def load_replay_buffer(self, path: File, truncate_last_traj: bool = True) -> None:
        """Load a buffer, whatever number of environments filled it. One that does not fit changes nothing.

        With `truncate_last_traj`, its last episodes end there and the next `learn` starts new ones.
        """
        loaded = saving.read_buffer(path, get_obs_shape(self.observation_space), self.options.task.n_actions)
        loaded.device = self.device
        buffers.attach(loaded, self.env)
        if isinstance(loaded, HerReplayBuffer) and truncate_last_traj:
            loaded.truncate_last_trajectory()
        if not buffers.fits(loaded, self.options, self.n_envs):
            source, loaded = loaded, self._make_buffer(max(self.buffer_size, loaded.size() * loaded.n_envs + self.n_envs))
            buffers.refill(loaded, source)
        self.replay_buffer = loaded
        self._learner.survey.expire()
        self._needs_reset |= truncate_last_traj
        self.experience = max(self.experience, loaded.size() * loaded.n_envs)

    def __getstate__(self) -> dict[str, Any]:
        """A copy of an environment need not be where the original is."""
        return vars(self) | {"_plant": None, "_needs_reset": True}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        buffers.attach(self.replay_buffer, self.env)

    @override
    def _excluded_save_params(self) -> list[str]:
        derived = [
            "actor",
            "critic",
            "critic_target",
            "lr_schedule",
            "_config",
            "_learner",
            "_collector",
            "_plant",
            "_amendments",
        ]
        return super()._excluded_save_params() + derived

    @override
    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []
