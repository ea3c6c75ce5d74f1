"""Exploration: the actions sent during `learn`, from a memory and a noise source of their own."""

import numpy as np
import torch
from stable_baselines3.common.noise import ActionNoise
from torch import Tensor

from sb3_irl.core.action_generator import wander
from sb3_irl.policies import IRLPolicy, Observation

#: `activity` is a mean over about this many transitions.
ACTIVITY_MEMORY = 5_000


class Collector:
    """Keeps apart from `predict`, so that an evaluation in the middle of an episode changes nothing."""

    #: What a saved model needs to go on where it stopped.
    SAVED = ("memory", "starting", "activity")

    def __init__(self) -> None:
        self.memory = np.zeros((0, 0), np.float32)
        self.random = np.random.default_rng()
        self.starting = np.ones(0, bool)
        self.noise = np.zeros((), np.float32)
        self.moved, self.n_moves = 0.0, 0
        #: The recent mean of Δa².
        self.activity = 0.0

    def reset(self, policy: IRLPolicy, n_envs: int) -> None:
        self.memory = np.zeros((n_envs, policy.law.memory_size), np.float32)
        self.starting = np.ones(n_envs, bool)
        self.noise = np.zeros((), np.float32)

    def restart(self, dones: np.ndarray) -> None:
        self.memory[dones] = 0
        self.starting = dones.astype(bool)

    def act(
        self,
        policy: IRLPolicy,
        observation: Observation,
        correlation: float,
        warmup_std: float | None,
        action_noise: ActionNoise | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The actions to send, and the latent actions that take effect in this step.

        :param correlation: between successive steps, of the warm-up's path or else of the policy's noise
        :param warmup_std: follow a random path with this spread; None follows the policy
        """
        batch, n_envs, _ = policy.read(observation)
        law, device = policy.law, policy.device
        white = self.random.standard_normal((n_envs, law.n_actions), np.float32)
        # A lag of unit gain keeps the slow part of the noise, which moves the plant, and drops the part that only shakes it.
        self.noise = correlation * self.noise + (1 - correlation) * white
        noise = torch.as_tensor(self.noise if warmup_std is None else warmup_std * white, device=device)

        def override(wish: Tensor, previous: Tensor) -> Tensor:
            if warmup_std is not None:
                wish = wander(previous, noise, correlation)
            return wish if action_noise is None else wish + wish.new_tensor(action_noise()).reshape(-1, law.n_actions)

        with torch.inference_mode():
            memory = torch.as_tensor(self.memory, device=device)
            sent = law.sent(memory)
            latent, memory = policy.forward(batch, memory, noise, override)
            moves = (latent - sent[-1]).numpy(force=True)[~self.starting]
            command, effective = policy.actuator.command(latent), (sent[0] if law.delay else latent).numpy(force=True)
        self.memory = memory.numpy(force=True).copy()
        self.moved, self.n_moves = self.moved + float(np.abs(moves).sum()), self.n_moves + moves.size
        excess = float(np.vdot(moves, moves)) / law.n_actions - len(moves) * self.activity
        self.activity += excess / max(ACTIVITY_MEMORY, len(moves))
        return command, effective

    def pop_roughness(self) -> float:
        """The mean |Δa| of latent actions inside episodes, since the last call."""
        roughness, self.moved, self.n_moves = self.moved / max(self.n_moves, 1), 0.0, 0
        return roughness
