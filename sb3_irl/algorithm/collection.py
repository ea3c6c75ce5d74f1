"""Stepping the plant: every stored step really happened, and each action follows the one before."""

from typing import Any, override

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise, VectorizedActionNoise
from stable_baselines3.common.type_aliases import MaybeCallback

from sb3_irl.algorithm.setup import Configured
from sb3_irl.data import buffers
from sb3_irl.data.plant import Plant
from sb3_irl.data.replay import swapped
from sb3_irl.units.sensor import Observation


class Collecting(Configured):
    """An algorithm that starts new episodes whenever it has lost track of the plant."""

    #: Set until a step is stored, since an error or a callback's stop would leave the plant somewhere unknown.
    _needs_reset = False
    _plant: Plant | None = None

    @override
    def dump_logs(self) -> None:
        self.logger.record("rollout/roughness", self._collector.pop_roughness())
        if self.options.constraints:
            self.logger.record("rollout/violations", self._collector.n_violations)
        if self.options.constraints or self.options.guide:
            self.logger.record("rollout/interventions", self._collector.n_interventions)
        super().dump_logs()

    @override
    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "IRL",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        self._require_whole()
        plant = self._ready_plant()
        self.policy.forget()
        if isinstance(self.action_noise, VectorizedActionNoise) and self.action_noise.n_envs != self.n_envs:
            self.action_noise = self.action_noise.base_noise
        self._needs_reset |= self._collector.memory.shape != (self.n_envs, self.policy.law.memory_size)
        if resets := reset_num_timesteps or self._last_obs is None:  # then the base class resets the plant
            self._end_episodes()
        with swapped(self, "env", plant):
            total_timesteps, _ = super()._setup_learn(total_timesteps, None, reset_num_timesteps, tb_log_name)
        if resets:
            self._begin_episodes(np.ones(self.n_envs, bool))
        self._needs_reset &= not resets
        callback = self._init_callback(callback, progress_bar)
        plant.watch(callback)
        return total_timesteps, callback

    def _require_whole(self) -> None:
        for name in self._withheld:
            raise ValueError(
                f"This model's {name} was saved as another Python's bytecode. Give it again: IRL.load(path, {name}=...)"
            )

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

    def _begin_episodes(self, dones: np.ndarray) -> None:
        assert self.env is not None
        self._collector.restart(dones, getattr(self.env.unwrapped, "reset_infos", ()))

    @override
    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        plant, wrapper = self._ready_plant(), self._vec_normalize_env
        if self._needs_reset or self._last_obs is None or plant.was_moved(self.policy.consulted):
            self._end_episodes()
            self._last_obs = plant.reset()
            self._last_original_obs = wrapper.get_original_obs() if wrapper else None
            self._begin_episodes(np.ones(n_envs, bool))
        self._needs_reset = True
        self.policy.set_training_mode(False)
        vars(self.policy)["consulted"] = False
        if self.options.guide and not (self.lesson and self.lesson.careful):
            self._lesson = self.experience, True
        lost = self._learner.survey.lost
        return self._collector.act(self.options, self.experience, lost, self.lesson, self._last_obs, action_noise)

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
        buffer_action = self._collector.heed(buffer_action, infos)
        self._collector.witness(self.options, new_obs, reward, infos)
        buffers.uncut(replay_buffer)
        super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)
        self.experience += len(dones)
        self._begin_episodes(dones)
        self._needs_reset = False
