"""Exploration: the actions sent during `learn`, from a memory and a noise source of their own."""

import numpy as np
import torch
from stable_baselines3.common.noise import ActionNoise
from torch import Tensor

from sb3_irl.config.options import Options
from sb3_irl.core.actor import wander
from sb3_irl.core.control import ControlLaw
from sb3_irl.core.networks import Networks
from sb3_irl.units.actuator import Actuator
from sb3_irl.units.encoder import Encoder
from sb3_irl.units.sensor import Observation

#: The path that looks for a first reward: its correlation over a reference step, and its spread before tanh.
SEARCH = 0.95, 1.5
#: `activity` is a mean over about this many transitions.
ACTIVITY_MEMORY = 5_000


class Collector:
    """Keeps apart from `predict`, so that an evaluation in the middle of an episode changes nothing."""

    #: What a saved model needs to go on where it stopped.
    SAVED = ("memory", "starting", "activity")

    def __init__(self, encoder: Encoder, networks: Networks, law: ControlLaw, actuator: Actuator) -> None:
        self.encoder, self.networks, self.law, self.actuator = encoder, networks, law, actuator
        self.memory = np.zeros((0, 0), np.float32)
        self.random = np.random.default_rng()
        self.starting = np.ones(0, bool)
        self.noise = np.zeros((), np.float32)
        self.moved, self.n_moves = 0.0, 0
        #: The recent mean of Δa².
        self.activity = 0.0

    def seed(self, experience: int) -> None:
        """From NumPy's global generator. The experience is mixed in, so that a resumed run does not replay its first noise."""
        self.random = np.random.default_rng([np.random.randint(2**31), experience])

    def reset(self, n_envs: int) -> None:
        self.memory = np.zeros((n_envs, self.law.memory_size), np.float32)
        self.starting = np.ones(n_envs, bool)
        self.noise = np.zeros((), np.float32)

    def restart(self, dones: np.ndarray) -> None:
        self.memory[dones] = 0
        self.starting = dones.copy()

    def act(
        self, options: Options, experience: int, lost: bool, observation: Observation, action_noise: ActionNoise | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The actions to send, and the latent actions that take effect in this step.

        They follow a random path in the warm-up, and while the learner is `lost`.
        """
        law, networks, n_envs, device = self.law, self.networks, len(self.memory), self.law.rest.device
        correlation, spread = options.noise_correlation, None
        if experience < options.learning_starts:
            correlation, spread = options.warmup_correlation, options.warmup_std
        elif lost and options.searches(experience):
            correlation, spread = SEARCH
        correlation **= options.h
        white = self.random.standard_normal((n_envs, law.n_actions), np.float32)
        # A lag of unit gain keeps the slow part of the noise, which moves the plant, and drops the part that only shakes it.
        self.noise = correlation * self.noise + (1 - correlation) * white
        noise = torch.as_tensor(self.noise if spread is None else spread * white, device=device)

        def override(wish: Tensor, previous: Tensor) -> Tensor:
            if spread is not None:
                wish = wander(previous, noise, correlation)
            return wish if action_noise is None else wish + wish.new_tensor(action_noise()).reshape(-1, law.n_actions)

        with self.encoder.without_gradients():
            memory = torch.as_tensor(self.memory, device=device)
            sent = law.unpack(memory).sent
            state = self.encoder.forward(self.encoder.sensor.tensors(observation))
            latent, memory = law.forward(networks.actor, networks.estimator, state, memory, noise, override)
            moves = (latent - sent[-1]).numpy(force=True)[~self.starting]
            command, effective = self.actuator.command(latent), (sent[0] if law.delay else latent).numpy(force=True)
        self.memory = memory.numpy(force=True).copy()
        self.moved, self.n_moves = self.moved + float(np.abs(moves).sum()), self.n_moves + moves.size
        excess = float(np.vdot(moves, moves)) / law.n_actions - len(moves) * self.activity
        self.activity += excess / max(ACTIVITY_MEMORY, len(moves))
        return command, effective

    def pop_roughness(self) -> float:
        """The mean |Δa| of latent actions inside episodes, since the last call."""
        roughness, self.moved, self.n_moves = self.moved / max(self.n_moves, 1), 0.0, 0
        return roughness
