"""Options as attributes, and the parts that are built from them."""

from collections.abc import Sequence
from typing import Any, override

from gymnasium import Space
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import GymEnv, TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.utils import FloatSchedule, check_for_correct_spaces
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_irl.adapters import vec_normalize
from sb3_irl.adapters.spaces import actions_of, fields_of
from sb3_irl.adapters.time_step import Origin
from sb3_irl.config.checks import Rate
from sb3_irl.config.config import Config
from sb3_irl.config.options import DECLARATIONS, Options, initial_temperature
from sb3_irl.config.schedules import Lesson
from sb3_irl.data import buffers
from sb3_irl.data.collector import Collector
from sb3_irl.data.replay import is_sequential
from sb3_irl.deploy.step import Stats
from sb3_irl.learning.learner import Learner
from sb3_irl.policies import FROM_MODEL, IRLPolicy

#: SAC's arguments for gSDE, with the values that turn it off.
GSDE = {"use_sde": False, "sde_sample_freq": -1, "use_sde_at_warmup": False}
GUARDED = frozenset({"lr_schedule", "policy_kwargs", *DECLARATIONS})


def _outline(value: object) -> object:
    """A network option, for comparison. A class that a script defines comes back from a file as another of its name."""
    return list(value) if isinstance(value, tuple) else getattr(value, "__name__", value)


def _refuse_gsde(given: dict[str, Any]) -> None:
    for name, value in given.items():
        if value != GSDE[name]:
            raise ValueError(f"{name}={value!r} asks for gSDE. IRL's exploration is already smooth: remove the argument.")


class Configured(OffPolicyAlgorithm):
    """An algorithm whose options are checked whenever they change."""

    policy: IRLPolicy
    replay_buffer: ReplayBuffer
    # Every option is an attribute, which holds its final value and checks what is assigned to it.
    dt: float
    max_rate: Rate | None
    delay: int
    smoothness: str | float

    learner_class = Learner
    #: Transitions collected in the model's whole life. Unlike `num_timesteps`, `learn` never resets it.
    experience = 0
    #: A `time_step.Origin`, as a plain tuple so that a file needs no pickle for it.
    _dt_origin: tuple[str, bool, float | None]
    _observation_stats: Stats
    _collector_state: dict[str, Any]
    #: What a file held as another Python's bytecode, and `learn` needs.
    _withheld: Sequence[str] = ()
    #: A `Lesson` as a plain tuple, if there has been one.
    _lesson: tuple[int, bool] | None = None

    @property
    def lesson(self) -> Lesson | None:
        return Lesson(*self._lesson) if self._lesson else None

    @property
    def options(self) -> Options:
        """All options, with their final values."""
        return self._config.options

    def __setattr__(self, name: str, value: Any) -> None:
        if name in GSDE and "_learner" in vars(self):
            _refuse_gsde({name: value})
        if name in GUARDED and "_learner" in vars(self):
            self._amend({"learning_rate" if name == "lr_schedule" else name: value})
        else:
            super().__setattr__(name, value)

    def _amend(self, given: dict[str, Any], loading: bool = False) -> None:
        """Change options whole, or not at all."""
        networks = given.pop("policy_kwargs", None) or {}
        if any(_outline(value) != _outline(self.policy_kwargs.get(name)) for name, value in networks.items()):
            raise ValueError(f"policy_kwargs={networks} does not fit this model's networks, which have {self.policy_kwargs}")
        dt, origin = Origin(*self._dt_origin).on(self.env, self.options, given.pop("dt", None))
        config = self._config.restate_step(dt).amend(loading, **given)
        if not loading:
            self._require_fit(config.options, self.env, self.replay_buffer)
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
        _refuse_gsde({name: getattr(self, name) for name in GSDE})
        if not issubclass(self.policy_class, IRLPolicy):
            raise ValueError(f"policy must be one of {list(self.policy_aliases)} or an IRLPolicy; got {self.policy_class}")
        if self.env is not None:
            self._meet(self.env)
        if self.verbose:
            print(f"Using dt={self.dt:g} s, from {self._dt_origin[0]}")
        super().set_random_seed(self.seed)
        plant = {name: getattr(self, name) for name in FROM_MODEL}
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
        self._require_fit(self.options, self.env, self.replay_buffer)
        self._learner = self.learner_class(policy.encoder, networks, policy.law, policy.optimizer)

    def _require_fit(self, options: Options, env: VecEnv | None, buffer: ReplayBuffer) -> None:
        """Refuse an option that cannot work on this environment or with this buffer."""
        wrapper = None if env is None else unwrap_vec_normalize(env)
        for name in [name for name in ("observer", "track", "constraints", "guide", "real_time") if getattr(options, name)]:
            if name != "observer" or self.policy.encoder.age_field is not None:
                vec_normalize.require_raw(name, wrapper)
            if name in ("observer", "track", "real_time") and not is_sequential(buffer):
                raise ValueError(f"{name} reads steps in their order, which this {type(buffer).__name__} does not give")
            if name in ("track", "constraints", "guide") and self.policy.actuator.dtype.kind != "f":
                raise ValueError(f"{name} needs continuous actions; got {self.action_space}")
        if options.guide and self.policy.encoder.extractor is not None:
            raise ValueError("guide keeps an envelope of the observation, so it takes no images or feature extractor")
        if options.real_time and options.train_freq[1] == "episode":
            raise ValueError("real_time=True learns while the plant runs. Count train_freq in steps.")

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
        self._require_fit(self.options, env, self.replay_buffer)
        self._observation_stats = self._current_stats()
        self._meet(env)
        super().set_env(env, force_reset)
        self._amend({})
        buffers.attach(self.replay_buffer, env)
        self.policy.forget()

    def _current_stats(self) -> Stats:
        return self._observation_stats if self.env is None else vec_normalize.observation_stats(self._vec_normalize_env)
