"""Updates: between steps, in a second process, or from logs."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self, override

import numpy as np
import torch
from stable_baselines3.common.utils import configure_logger
from tqdm.auto import tqdm

from sb3_irl.adapters import vec_normalize
from sb3_irl.algorithm.collection import Collecting
from sb3_irl.algorithm.tutor import Tutor
from sb3_irl.config.checks import whole
from sb3_irl.config.config import Config
from sb3_irl.data import buffers, logs
from sb3_irl.data.replay import Replay, can_sample
from sb3_irl.learning import pacing
from sb3_irl.learning.learner import Progress

#: Logs earn one update a step, within these limits.
LOGGED_UPDATES = 2_000, 50_000
#: The updates between two moves of the progress bar.
CHUNK = 32
#: Logs are a careful lesson if fewer than this share of their episodes terminate.
FAILURES = 0.2


class Training(Collecting):
    """An algorithm that hands its buffer to a `Learner`."""

    _tutor: Tutor | None = None
    _updates_owed = 0.0

    @override
    def train(self, gradient_steps: int, batch_size: int = 128) -> None:
        config = self._config if batch_size == self.batch_size else self._config.amend(batch_size=batch_size)
        progress = Progress(self.experience, self._current_progress_remaining, self._share_held(), self.lesson)
        if self._tutor:
            self._tutor.request(config, gradient_steps, progress)
        else:
            self._update(config, gradient_steps, progress)

    def learn_from(self, episodes: Iterable[Any], gradient_steps: int | None = None, progress_bar: bool = True) -> Self:
        """Learn from logged episodes without touching the plant. They stay in the buffer, and `learn` goes on from there.

        :param episodes: a Minari dataset, or objects or dicts with its fields: observations (one more than the others),
            actions, rewards, terminations and truncations, all in the plant's units
        :param gradient_steps: how many updates to make; None is one for each step, from 2,000 to 50,000
        """
        policy, buffer = self.policy, self.replay_buffer
        self._require_whole()
        vec_normalize.require_raw("learn_from", self._vec_normalize_env)
        if self._observation_stats:
            raise ValueError("learn_from needs observations in the plant's own units, and this model's were normalised")
        n_updates = None if gradient_steps is None else whole("gradient_steps", gradient_steps)
        fields, capacity = policy.encoder.sensor.fields, buffer.buffer_size * buffer.n_envs
        checked = logs.read(episodes, fields, policy.actuator, self.delay, capacity)
        size, before = sum(len(episode.rewards) for episode in checked), self.experience
        source = buffers.plain(size, self.observation_space, policy.actuator.size)
        logs.fill(source, checked)
        self._dismiss_tutor()
        self._end_episodes()
        buffers.refill(buffer, source)
        self.experience += size
        self._lesson = self.experience, bool(np.mean([episode.terminated for episode in checked]) < FAILURES)
        self._learner.survey.expire()
        if not hasattr(self, "_logger"):
            self._logger = configure_logger()
        n_updates = int(np.clip(size, *LOGGED_UPDATES)) if n_updates is None else n_updates
        with tqdm(total=n_updates, desc="Learning from logs", unit=" updates", delay=1, disable=not progress_bar) as bar:
            for done in range(0, n_updates, CHUNK):  # the schedules run as if the steps came in one by one
                count = min(CHUNK, n_updates - done)
                progress = Progress(before + size * (done + count) // n_updates, 1.0, self._share_held(), self.lesson)
                self._update(self._config, count, progress)
                bar.update(count)
        policy.forget()
        return self

    def _update(self, config: Config, n_updates: int, progress: Progress) -> None:
        self.policy.set_training_mode(True)
        self._learner.n_updates = self._n_updates
        self._record(self._learner.train(config, Replay(self.replay_buffer, self._vec_normalize_env), n_updates, progress))

    def _record(self, values: dict[str, float]) -> None:
        self._n_updates, wrapper = self._learner.n_updates, self._vec_normalize_env
        self.policy.history.copy_(torch.tensor([self.experience, self._n_updates, bool(wrapper and wrapper.norm_obs)]))
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, value in values.items():
            self.logger.record(f"train/{name}", value)

    @contextmanager
    def _tutored(self) -> Iterator[None]:
        """In real time, a second process learns for as long as this lasts."""
        try:
            self._consult_tutor()
            yield
        finally:
            self._dismiss_tutor()

    def _consult_tutor(self, wait: bool = False) -> None:
        """Start the second process if one is wanted, and take over what it has learned."""
        if not self.options.real_time:
            self._dismiss_tutor()
            return
        if not self._tutor:
            self._learner.n_updates = self._n_updates
            self._tutor, wait = Tutor(self._learner, self.replay_buffer), True
        if values := self._tutor.adopt(wait):
            self._record(values)

    def _dismiss_tutor(self) -> None:
        if tutor := self._tutor:
            self._tutor = None
            try:
                if values := tutor.adopt(wait=True):
                    self._record(values)
            finally:
                tutor.close()
                self._learner.survey.expire()

    def _updates_due(self, n_collected: int, finishing: bool) -> int:
        """Updates paced by `update_ratio` are saved up until they fill a round."""
        held = self._share_held()
        rehearses = held == 1 or not self.policy.networks.keepsakes.is_empty()
        maturity = pacing.maturity(self.options, self.experience, self._n_updates)
        if self.experience > self.learning_starts:
            self._updates_owed += pacing.updates_earned(self._config, maturity, n_collected, held, rehearses)
        updates, round_size = int(self._updates_owed), pacing.round_size(self.options, maturity, self.policy.encoder.size)
        if updates < round_size and self.gradient_steps < 0 and not finishing:
            return 0
        self._updates_owed -= updates
        return updates if updates and can_sample(self.replay_buffer) else 0

    def _share_held(self) -> float:
        buffer = self.replay_buffer
        return pacing.share_held(
            self.options, self.experience, buffer.size() * buffer.n_envs, buffer.buffer_size * buffer.n_envs
        )
