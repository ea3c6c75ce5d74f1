"""Learning along paths: the states of an observer or a tracker, and the ESE's forecast over several steps."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sb3_irl.core.control import ControlLaw
from sb3_irl.core.dynamics import CHANGE_LIMIT, STATE_LIMIT, StateEstimator, half_square
from sb3_irl.core.observer import Observer
from sb3_irl.core.tracking import extend
from sb3_irl.learning.windows import Source, Windows
from sb3_irl.units.encoder import Encoder
from sb3_irl.units.sensor import Observation, take

#: An observer's filter runs for so many steps before its states are used.
BURN_IN = 12
#: So many rows of a batch come from one window, and share its filtering.
ROWS = 8
#: A forecast's loss looks so many steps ahead, from about so many states.
AHEAD, ORIGINS = 8, 96
#: A filter's first states know no rates. Forecasts from them would teach the drift to hedge.
SETTLING = 3


class Paths(NamedTuple):
    """Windows as tensors, time first. Each reading stands at the step that it tells of."""

    #: (T + 1, B, n), and (T + 1, B, 1) for whether there is one.
    readings: Tensor
    seen: Tensor
    actions: Tensor

    @classmethod
    def of(cls, windows: Windows, encoder: Encoder, device: torch.device) -> Paths:
        n_steps, size = windows.mask.shape
        steps, length = np.arange(n_steps + 1)[:, None], windows.mask.sum(0)
        reading = [part.flatten(0, 1) for part in encoder.sensor.tensors(windows.observe(np.minimum(steps, length)))]
        readings = encoder.forward(reading).unflatten(0, (-1, size))
        seen = torch.as_tensor(steps <= length, device=device)
        if (age := encoder.age(reading)) is not None:
            taken = torch.as_tensor(steps, device=device) - age.view(-1, size).long()
            rows, columns = (seen & (taken >= 0) & (age.view(-1, size) >= 0)).nonzero(as_tuple=True)
            places = taken[rows, columns], columns
            readings, seen = readings.index_put(places, readings[rows, columns]), torch.zeros_like(seen)
            seen[places] = True
        return cls(readings, seen[..., None], readings.new_tensor(windows.action))


@torch.no_grad()
def recalled(
    source: Source,
    size: int,
    n_steps: int,
    gamma: float,
    encoder: Encoder,
    estimator: StateEstimator,
    law: ControlLaw,
    recent: bool = False,
) -> Windows:
    """`size` windows, with the states that the control step would have formed on the way to them."""
    lead, n_rows = (BURN_IN, ROWS) if isinstance(estimator, Observer) else (1, 1)
    long = source.sample(-(-size // n_rows), n_rows - 1 + n_steps, gamma, lead, recent)
    assert long.lead is not None
    paths = Paths.of(long, encoder, law.rest.device)
    states = estimator.filter(*paths) if isinstance(estimator, Observer) else paths.readings
    if law.errors:
        before = torch.cat([law.rest.expand_as(paths.actions[:1]), paths.actions])
        states = extend(estimator, states, torch.cat([states[:1], states[:-1]]), before)
    offsets = np.arange(len(long.mask))[:, None] - long.lead
    usable = np.argwhere(long.mask & (offsets >= 0) & (offsets < n_rows))
    first, paths_of = np.resize(np.random.permutation(usable), (size, 2)).T
    index = first + np.arange(n_steps)[:, None], paths_of
    return Windows(
        observe=lambda steps: _observe(long, first + steps, paths_of),
        **{name: getattr(long, name)[index] for name in ("action", "reward", "discount", "terminated", "mask")},
        weight=long.weight[paths_of],
        model_weight=long.model_weight[paths_of],
        recalled=lambda steps: states[first + steps, paths_of],
    )


def _observe(windows: Windows, steps: np.ndarray, columns: np.ndarray) -> Observation:
    """The observations after so many `steps` of the windows in these `columns`."""
    return take(windows.observe(np.arange(len(windows.mask) + 1)[:, None] + 0 * windows.mask[0]), (steps, columns))


def forecast_windows(source: Source, estimator: StateEstimator) -> Windows:
    if isinstance(estimator, Observer):
        return source.sample(3 * ORIGINS // BURN_IN, AHEAD, 1.0, BURN_IN)
    return source.sample(ORIGINS, AHEAD, 1.0)


def forecast_loss(windows: Windows, encoder: Encoder, estimator: StateEstimator) -> Tensor:
    """The error of the readings and rewards that the drift predicts several steps ahead, in typical changes a step.

    An observer forecasts from each state that its filter forms, so this is what teaches its gain.
    """
    changes, n = estimator.changes, estimator.n_readings
    with torch.no_grad():
        readings, seen, actions = Paths.of(windows, encoder, changes.gain.device)
        rewards = (readings.new_tensor(windows.reward) - changes.shift[-1]) * changes.gain[-1]
        paid = torch.as_tensor(windows.mask, device=seen.device)
    n_origins = len(actions) - AHEAD + 1
    if isinstance(estimator, Observer):
        state = estimator.filter(readings[:n_origins], seen[:n_origins], actions[: n_origins - 1])[SETTLING:].flatten(0, 1)
        readings, seen, actions, rewards, paid = (part[SETTLING:] for part in (readings, seen, actions, rewards, paid))
        n_origins -= SETTLING
    else:
        state = readings[0]

    def ahead(part: Tensor) -> Tensor:
        """(AHEAD, origins·B, ...): what follows each origin."""
        return torch.stack([part[step : step + n_origins].flatten(0, 1) for step in range(AHEAD)])

    states, earned = [], []
    for action in ahead(actions):
        drift, reward = estimator.drift(state, action, reward=True).split_with_sizes([estimator.n_states, 1], 1)
        state = torch.addcmul(state, drift, changes.scale[:-1]).clamp(-STATE_LIMIT, STATE_LIMIT)
        states.append(state)
        earned.append(reward)
    # Errors grow with the square root of time at least, and the far ones must not drown the near.
    gain = changes.gain[:n] * torch.arange(1, AHEAD + 1, device=state.device).rsqrt()[:, None, None]
    error, limit = torch.stack(states)[..., :n] - ahead(readings[1:]), CHANGE_LIMIT * changes.scale[:n]
    error = error.detach().clamp(-limit, limit) + (error - error.detach())  # clipped, it still pulls as any outlier does
    misses = half_square(error * gain) * ahead(seen[1:])
    wrong_rewards = half_square(torch.stack(earned)[..., 0] - ahead(rewards)) * ahead(paid)
    return 2 * (misses.sum() + wrong_rewards.sum()) / (ahead(paid).sum().clamp(min=1) * (n + 1))
