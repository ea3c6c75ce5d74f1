"""The ESE as a learned Kalman filter, for readings that are noisy, partial or missing."""

from typing import override

import torch
from torch import Tensor, nn

from sb3_irl.core.dynamics import STATE_LIMIT, StateEstimator
from sb3_irl.core.mlp import Architecture

#: Hidden coordinates that start with no meaning.
FREE = 2
#: The share of its distance to the action that a lag's coordinate covers in a step.
LAG = 0.5
#: The typical change of a hidden coordinate.
HIDDEN_CHANGE = 0.5
#: The untrained filter's gains, on a reading and on its rate.
FIRST_GAINS = 0.8, 0.4
#: What a forecast pays for the square of a hidden coordinate's change, of its size, and of a free one's size.
#: Unchecked, hidden coordinates grow and swing to remember the noise in the data, and drown the readings.
UNREST, SIZE, FREE_SIZE = 0.04, 0.003, 0.05
#: The width of the layer that fits the gain to the state.
GAIN_WIDTH = 64


class Observer(StateEstimator):
    """Its state is the clean reading, that reading's rate, a lagged copy of the action, and a few free coordinates.

    Untrained it is an α-β filter, so the policy has rates to read from the first step. Training may give every hidden
    coordinate another meaning.
    """

    prior: Tensor
    first_gain: Tensor

    def __init__(self, n_readings: int, n_actions: int, architecture: Architecture, h: float) -> None:
        n, m = n_readings, n_actions
        size = self.size(n, m)
        super().__init__(size, m, architecture, h)
        self.n_readings = n
        prior, first_gain = torch.zeros(size + m, size + 1), torch.zeros(n, size)
        prior[n : 2 * n, :n] = torch.eye(n)
        prior[size:, 2 * n : 2 * n + m] = torch.eye(m) * (LAG / HIDDEN_CHANGE)
        prior[2 * n : size, 2 * n : size] = torch.eye(m + FREE) * (-LAG / HIDDEN_CHANGE)
        first_gain[:, :n], first_gain[:, n : 2 * n] = (
            torch.eye(n) * FIRST_GAINS[0],
            torch.eye(n) * FIRST_GAINS[1] / HIDDEN_CHANGE,
        )
        self.register_buffer("prior", prior, persistent=False)
        self.register_buffer("first_gain", first_gain, persistent=False)
        self.gain = nn.Parameter(torch.zeros(n, size))
        self.gate, self.spread = nn.Linear(size + 3, GAIN_WIDTH), nn.Linear(n, GAIN_WIDTH, bias=False)
        self.gather = nn.Parameter(torch.zeros(GAIN_WIDTH, size))

    @staticmethod
    def size(n_readings: int, n_actions: int) -> int:
        return 2 * n_readings + n_actions + FREE

    @override
    def _drift(self, point: Tensor, outputs: Tensor) -> Tensor:
        return torch.addmm(outputs, point, self.prior[:, : outputs.shape[1]])

    @override
    def start(self, reading: Tensor) -> Tensor:
        return nn.functional.pad(reading, (0, self.n_states - self.n_readings))

    @override
    def correct(self, state: Tensor, reading: Tensor, last: Tensor, trust: Tensor, elapsed: Tensor) -> Tensor:
        """x + K·(y − ŷ). K depends on the state, on how settled the filter is, and on whether the reading is a repeat."""
        n, recency = self.n_readings, elapsed.clamp(min=1).reciprocal()
        error = ((reading - state[:, :n]) * self.changes.gain[:n]).clamp(-STATE_LIMIT, STATE_LIMIT)
        repeat = ((reading - last).abs().sum(1, keepdim=True) == 0).float()
        gate = self.gate(torch.cat([state, trust, recency, repeat], 1)).tanh()
        change = torch.addmm(error @ (self.first_gain + self.gain), gate * self.spread(error), self.gather)
        change = torch.cat([change[:, :n], change[:, n:] * recency], 1)
        corrected = torch.addcmul(state, change, self.changes.scale[:-1]).clamp(-STATE_LIMIT, STATE_LIMIT)
        return torch.where(trust > 0, corrected, self.start(reading))

    def upkeep(self, states: Tensor) -> Tensor:
        """What the hidden coordinates of a path (T, B, n) cost."""
        hidden = states[..., self.n_readings :]
        sizes = hidden.square().mean((0, 1))
        return UNREST * hidden.diff(dim=0).square().mean() + SIZE * sizes.mean() + FREE_SIZE * sizes[-FREE:].mean()

    def filter(self, readings: Tensor, seen: Tensor, actions: Tensor) -> Tensor:
        """The state at each step of some paths.

        :param readings: (T + 1, B, n), of which those marked in `seen`, (T + 1, B, 1), count
        :param actions: (T, B, m)
        """
        trust, elapsed = torch.zeros_like(seen[0], dtype=readings.dtype), torch.ones_like(seen[0], dtype=readings.dtype)
        states, last, trust = [self.start(readings[0])], readings[0], settle(trust) * seen[0]
        for reading, fresh, action in zip(readings[1:], seen[1:], actions, strict=True):
            prior = self.roll(states[-1], [action], self.h)
            states.append(torch.where(fresh, self.correct(prior, reading, last, trust, elapsed), prior))
            last, trust = torch.where(fresh, reading, last), torch.where(fresh, settle(trust), trust)
            elapsed = torch.where(fresh, 1.0, elapsed + 1)
        return torch.stack(states)


def settle(trust: Tensor) -> Tensor:
    """The trust after one more reading. It starts at 0 and approaches 1."""
    return trust * 0.7 + 0.3
