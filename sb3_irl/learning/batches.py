"""From windows in the task's units to a batch of standardised states."""

import numpy as np
import torch
from torch import Tensor

from sb3_irl.core.control import ControlLaw
from sb3_irl.core.keepsakes import Keepsakes
from sb3_irl.core.moments import FEW, TAIL
from sb3_irl.core.networks import Batch, Ledger
from sb3_irl.learning.targets import path_return
from sb3_irl.learning.windows import Windows
from sb3_irl.units.encoder import Encoder

#: A reading this many deviations out is far.
FAR = 6.0


def encode(windows: Windows, encoder: Encoder, law: ControlLaw, ledger: Ledger) -> Batch:
    """Only `state` carries a gradient."""

    def tensor(array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=law.rest.device)

    def state_at(steps: np.ndarray) -> Tensor:
        return windows.recalled(steps) if windows.recalled else encoder.forward(encoder.sensor.tensors(windows.observe(steps)))

    length = windows.mask.sum(0)
    state = state_at(np.zeros_like(length))
    with torch.no_grad():
        next_state, single = state_at(np.ones_like(length)), len(windows.mask) == 1
        last_state = next_state if single else state_at(length)
        cue = last_state if not law.lag else state.detach() if single else state_at(length - 1)
    action, reward, terminated = tensor(windows.action[0]), tensor(windows.reward[0]), tensor(windows.terminated[0])
    real = 1.0
    if law.delay:  # A late sensor repeats its first reading, which is no step of the plant.
        real = (next_state != state).any(1) | (action != law.rest).any(1) | (reward != 0)  # type: ignore[assignment]
    rewards = windows.reward
    if law.fence and ledger.gain:
        reached = (state_at(np.minimum(step + 1, length)) for step in range(len(rewards)))
        fines = torch.stack([law.fence.penalty(each) for each in reached]).numpy(force=True)
        rewards = rewards - fines * ledger.typical
    path_reward, path_discount = path_return(rewards, windows.discount * (1 - windows.terminated), windows.mask)
    last = length - 1, np.arange(len(length))
    last_action = tensor(windows.action[last])
    if windows.terminated.any():
        over = tensor(windows.terminated[last])[:, None] > 0
        last_state, cue = (torch.where(over, state.detach(), part) for part in (last_state, cue))
        last_action = torch.where(over, law.rest, last_action)
    return Batch(
        state=state,
        action=action,
        reward=reward,
        next_state=next_state,
        terminated=terminated,
        path_reward=tensor(ledger.book(path_reward, path_discount)),
        path_discount=tensor(path_discount),
        last_state=last_state,
        last_action=last_action,
        cue=cue,
        weight=tensor(windows.weight) * real,
        model_weight=tensor(windows.model_weight) * real,
    )


def without_glitches(batch: Batch, population: int, n_readings: int) -> Batch:
    """`batch` with another row in place of each whose state leaps to or from far outside the usual.

    A weight of zero would not do, since such a row also seeds collocation points.
    If many rows leap, that is how the plant moves.
    """
    state = batch.state.detach()
    path = torch.stack([state, state.lerp(batch.next_state, 1 - batch.terminated[:, None]), batch.last_state])[
        ..., :n_readings
    ]
    leaps = ((path.abs().amax(0) > FAR) & (path.amax(0) - path.amin(0) > FAR / 2)).any(1)
    if not 0 < leaps.float().mean() < min(len(path) * (TAIL + FEW / population), 0.5):
        return batch
    rows = torch.arange(len(leaps), device=leaps.device)
    rows[leaps] = rows[~leaps][: int(leaps.sum())]
    return Batch(*(field[rows] for field in batch))


def rehearse(
    batch: Batch, share: float, keepsakes: Keepsakes, encoder: Encoder, lag: int, ledger: Ledger, gamma: float
) -> Batch:
    """`batch` with about this share of its rows replaced by keepsakes."""
    before, action, reward, after, terminated = keepsakes.draw(len(batch.state))
    state, after, discount = encoder.standardise(before), encoder.standardise(after), gamma * (1 - terminated)
    ones, cue = torch.ones_like(reward), state if lag else after
    kept = Batch(
        state, action, reward, after, terminated, ledger.book(reward, discount), discount, after, action, cue, ones, ones
    )
    chosen = torch.rand_like(reward) < share
    return Batch(
        *(torch.where(chosen.view(-1, *[1] * (new.ndim - 1)), old, new) for old, new in zip(kept, batch, strict=True))
    )
