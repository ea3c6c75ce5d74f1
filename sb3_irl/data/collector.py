"""Exploration: the actions sent during `learn`, from a memory and a noise source of their own."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.noise import ActionNoise
from torch import Tensor

from sb3_irl.config.options import Options
from sb3_irl.config.schedules import Lesson
from sb3_irl.core.actor import wander
from sb3_irl.core.control import OVERRIDDEN, ControlLaw
from sb3_irl.core.networks import Networks
from sb3_irl.data.guides import SLACK, Guides, Tether
from sb3_irl.units.actuator import Actuator
from sb3_irl.units.encoder import Encoder
from sb3_irl.units.sensor import Observation, take

#: The path that looks for a first reward: its correlation over a reference step, and its spread before tanh.
SEARCH = 0.95, 1.5
#: The key of an `info` that says where the actuator really is.
APPLIED = "applied_action"


class Collector:
    """Keeps apart from `predict`, so that an evaluation in the middle of an episode changes nothing."""

    #: What a saved model needs to go on where it stopped.
    SAVED = ("memory", "starting", "applied", "n_violations", "n_interventions")

    def __init__(self, encoder: Encoder, networks: Networks, law: ControlLaw, actuator: Actuator) -> None:
        self.encoder, self.networks, self.law, self.actuator = encoder, networks, law, actuator
        self.memory = np.zeros((0, 0), np.float32)
        self.random = np.random.default_rng()
        self.starting = np.ones(0, bool)
        self.noise = np.zeros((), np.float32)
        #: Where the plant last said that its actuators were, with NaN for the environments that did not; or None.
        self.applied: np.ndarray | None = None
        self.guides, self.tether = Guides(actuator), Tether()
        self.moved, self.n_moves = 0.0, 0
        #: In the model's whole life: the steps that ended outside the box, and the actions that were overruled.
        self.n_violations = self.n_interventions = 0

    def seed(self, experience: int) -> None:
        """From NumPy's global generator. The experience is mixed in, so that a resumed run does not replay its first noise."""
        self.random = np.random.default_rng([np.random.randint(2**31), experience])

    def reset(self, n_envs: int) -> None:
        self.memory = np.zeros((n_envs, self.law.memory_size), np.float32)
        self.starting = np.ones(n_envs, bool)
        self.noise, self.applied = np.zeros((), np.float32), None

    def act(
        self,
        options: Options,
        experience: int,
        lost: bool,
        lesson: Lesson | None,
        observation: Observation,
        action_noise: ActionNoise | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The actions to send, and the latent actions that take effect in this step.

        Unless there has been a `lesson`, they follow a random path in the warm-up, and while the learner is `lost`.
        """
        law, networks, n_envs, device = self.law, self.networks, len(self.memory), self.law.rest.device
        correlation, spread, wished = options.noise_correlation, None, []
        if not lesson and experience < options.learning_starts:
            correlation, spread = options.warmup_correlation, options.warmup_std
        elif not lesson and lost and options.searches(experience):
            correlation, spread = SEARCH
        correlation **= options.h
        white = self.random.standard_normal((n_envs, law.n_actions), np.float32)
        # A lag of unit gain keeps the slow part of the noise, which moves the plant, and drops the part that only shakes it.
        self.noise = correlation * self.noise + (1 - correlation) * white
        noise = torch.as_tensor(self.noise if spread is None else spread * white, device=device)
        advice = self.guides.advise(options.guide, observation, self.starting) if options.guide else None

        def override(wish: Tensor, previous: Tensor) -> Tensor:
            if spread is not None:
                wish = wander(previous, noise, correlation)
            if action_noise is not None:
                wish = wish + wish.new_tensor(action_noise()).reshape(-1, law.n_actions)
            if advice is not None or law.fence:
                wished.append(law.limit(wish, previous))
            if advice is None:
                return wish
            length = self.tether.length(self.encoder.flatten(reading).numpy(), self.starting, options.h)
            if length is None:
                return advice + SLACK * noise
            return advice + (wish - advice).clamp(wish.new_tensor(-length), wish.new_tensor(length))

        with self.encoder.without_gradients():
            memory, reading = torch.as_tensor(self.memory, device=device), self.encoder.sensor.tensors(observation)
            sent, state = law.unpack(memory).sent, self.encoder.forward(reading)
            applied = None if self.applied is None else torch.as_tensor(self.applied, device=device)
            latent, memory = law.forward(
                networks.actor, networks.estimator, state, memory, self.encoder.age(reading), applied, noise, override
            )
            moves = (latent - sent[-1]).numpy(force=True)[~self.starting]
            command, effective = self.actuator.command(latent), (sent[-law.delay] if law.delay else latent).numpy(force=True)
            self.n_interventions += sum(int(((latent - wish).abs() > OVERRIDDEN).any(1).sum()) for wish in wished)
        self.memory = memory.numpy(force=True).copy()
        self.moved, self.n_moves = self.moved + float(np.abs(moves).sum()), self.n_moves + moves.size
        return command, effective

    def heed(self, effective: np.ndarray, infos: Sequence[Mapping[str, Any]]) -> np.ndarray:
        """The latent actions that really took effect in a step, by its `infos`."""
        self.applied = self._stated(infos)
        return effective if self.applied is None else np.where(np.isnan(self.applied), effective, self.applied)

    def restart(self, dones: np.ndarray, reset_infos: Sequence[Mapping[str, Any]]) -> None:
        """Start new episodes, from where their `reset_infos` say that the actuators are."""
        self.starting = dones.copy()
        if dones.any():
            self.memory[dones] = 0
            ended, begun = (np.nan if each is None else each for each in (self.applied, self._stated(reset_infos)))
            self.applied = np.where(dones[:, None], begun, ended).astype(np.float32)

    def witness(
        self, options: Options, observation: Observation, rewards: np.ndarray, infos: Sequence[Mapping[str, Any]]
    ) -> None:
        """Show a fence and a tether what a step has led to."""
        if not (options.constraints or options.guide):
            return
        ends = (info.get("terminal_observation", take(observation, env)) for env, info in enumerate(infos))
        features = torch.cat([self.encoder.flatten(self.encoder.sensor.read(end)[0]) for end in ends])
        if self.law.fence:
            self.n_violations += int(self.law.fence.is_outside(features).sum())
        if options.guide:
            self.tether.note(features.numpy(), rewards)

    def _stated(self, infos: Sequence[Mapping[str, Any]]) -> np.ndarray | None:
        stated = {env: action for env, info in enumerate(infos) if (action := info.get(APPLIED)) is not None}
        if not stated:
            return None
        applied = np.full((len(infos), self.law.n_actions), np.nan, np.float32)
        for env, action in stated.items():
            applied[env] = self.actuator.applied(f"info[{APPLIED!r}]", action, 1).numpy(force=True)[0]
        return applied

    def pop_roughness(self) -> float:
        """The mean |Δa| of latent actions inside episodes, since the last call."""
        roughness, self.moved, self.n_moves = self.moved / max(self.n_moves, 1), 0.0, 0
        return roughness
