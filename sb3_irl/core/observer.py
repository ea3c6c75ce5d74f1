"""The ESE as a learned Kalman filter, for readings that are noisy, partial or missing."""

from typing import override

import torch
from torch import Tensor, nn

from sb3_irl.core.dynamics import STATE_LIMIT, StateEstimator
from sb3_irl.core.mlp import Architecture

#: The typical change of a hidden coordinate.
HIDDEN_CHANGE = 0.5
#: The untrained filter's gains, on a reading and on its rate.
FIRST_GAINS = 0.8, 0.4
#: The width of the layer that fits the gain to the state.
GAIN_WIDTH = 64


class Observer(StateEstimator):
    """Its state is the clean reading, that reading's rate, and a lagged copy of the action.

    The network gives the acceleration alone, so every coordinate keeps its meaning. One that is free to take another
    goes on changing with the noise in the data, and the APG and the VE lose what they have learned of it.
    Untrained this is an α-β filter, so the policy has rates to read from the first step.
    """

    first_gain: Tensor

    def __init__(self, n_readings: int, n_actions: int, architecture: Architecture, h: float) -> None:
        n, size = n_readings, self.size(n_readings, n_actions)
        super().__init__(size, n_actions, architecture, h)
        self.n_readings = n
        first_gain = torch.cat([torch.eye(n) * FIRST_GAINS[0], torch.eye(n) * FIRST_GAINS[1] / HIDDEN_CHANGE], 1)
        self.register_buffer("first_gain", first_gain, persistent=False)
        self.gain = nn.Parameter(torch.zeros(n, 2 * n))
        self.gate, self.spread = nn.Linear(size + 3, GAIN_WIDTH), nn.Linear(n, GAIN_WIDTH, bias=False)
        self.gather = nn.Parameter(torch.zeros(GAIN_WIDTH, 2 * n))
        #: The logit of the share of its distance to the action that the lagged copy covers in a step.
        self.lag = nn.Parameter(torch.zeros(n_actions))

    @staticmethod
    def size(n_readings: int, n_actions: int) -> int:
        return 2 * n_readings + n_actions

    @override
    def _drift(self, point: Tensor, outputs: Tensor) -> Tensor:
        n, m = self.n_readings, self.n_states - 2 * self.n_readings
        _, rate, lagged, action = point.split_with_sizes([n, n, m, m], 1)
        push, catch_up = outputs[:, :n], (action - lagged) * (self.lag.sigmoid() / HIDDEN_CHANGE)
        return torch.cat([torch.add(rate, push, alpha=HIDDEN_CHANGE), push, catch_up, outputs[:, self.n_states :]], 1)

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
        change = torch.cat([change[:, :n], change[:, n:] * recency, torch.zeros_like(state[:, 2 * n :])], 1)
        corrected = torch.addcmul(state, change, self.changes.scale[:-1]).clamp(-STATE_LIMIT, STATE_LIMIT)
        return torch.where(trust > 0, corrected, self.start(reading))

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
