"""Saving, loading and copying a model."""

import inspect
from collections.abc import Iterable
from copy import deepcopy
from typing import Any, Self, override

import torch
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.preprocessing import get_obs_shape
from stable_baselines3.common.type_aliases import GymEnv

from sb3_irl.adapters import saving, vec_normalize
from sb3_irl.adapters.migration import FORMAT_VERSION, migrate_model
from sb3_irl.adapters.saving import File
from sb3_irl.adapters.spaces import actions_of
from sb3_irl.algorithm.training import Training
from sb3_irl.config.checks import refuse_unknown
from sb3_irl.config.config import Config
from sb3_irl.config.options import DECLARATIONS, Task, initial_temperature
from sb3_irl.data import buffers
from sb3_irl.data.collector import Collector


class Persistent(Training):
    """An algorithm whose files, of any format so far, come back whole or are refused."""

    #: The options that `load` was given.
    _amendments: dict[str, Any] | None = None

    @override
    def _setup_model(self) -> None:
        if amendments := self._amendments:  # `load` has overwritten the attributes
            migrate_model(vars(self))
            task = Task(len(actions_of(self.action_space).low), self.dt, self.n_envs)
            self._config = Config.from_record(task, vars(self))
            self._amendments = None
            self._amend({name: value for name, value in amendments.items() if value is not None}, loading=True)
        super()._setup_model()

    @override
    def save(self, path: File, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """Save the model. An interrupted save leaves the earlier file whole."""
        if self._tutor:
            self._consult_tutor(wait=True)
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
        known = [name for kind in cls.__mro__ if issubclass(kind, Persistent) for name in inspect.signature(kind).parameters]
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
        self._require_fit(self.options, self.env, loaded)
        self._dismiss_tutor()
        self.replay_buffer = loaded
        self._learner.survey.expire()
        self._needs_reset |= truncate_last_traj
        self.experience = max(self.experience, loaded.size() * loaded.n_envs)

    @override
    def set_parameters(self, load_path_or_dict: Any, exact_match: bool = True, device: torch.device | str = "auto") -> None:
        """Take over another model's weights, and with them its experience, so that `learn` goes on as it would."""
        self._dismiss_tutor()
        source, before = load_path_or_dict, deepcopy(self.get_parameters())
        try:
            parameters, stats = (deepcopy(source), {}) if isinstance(source, dict) else saving.read_parameters(source, device)
            super().set_parameters(parameters, exact_match, device)
            experience, n_updates, normalized = self.policy.history.tolist()
            if n_updates >= 1 and self.env is not None:
                vec_normalize.require_alike(normalized, self._vec_normalize_env)
        except BaseException:
            super().set_parameters(before)  # type: ignore[arg-type]
            raise
        vec_normalize.hand_over(stats, int(experience), self._vec_normalize_env)
        self._observation_stats = stats or self._observation_stats
        self.experience, self._n_updates = max(self.experience, int(experience)), max(self._n_updates, int(n_updates))
        self._learner.survey.expire()
        self.policy.forget()

    def __getstate__(self) -> dict[str, Any]:
        """A copy of an environment need not be where the original is."""
        return vars(self) | {"_plant": None, "_tutor": None, "_needs_reset": True}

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
            "_tutor",
            "guide",
        ]
        return super()._excluded_save_params() + derived

    @override
    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []
