"""What the learner measures of its data, from time to time: units, lifetimes, and whether there is anything to learn."""

import math

import numpy as np
import torch
from torch import Tensor

from sb3_irl.core.fence import Fence
from sb3_irl.core.moments import measure, usual_range
from sb3_irl.core.networks import Networks
from sb3_irl.core.observer import HIDDEN_CHANGE, Observer
from sb3_irl.learning.rewards import RewardScreen
from sb3_irl.learning.windows import Source, Windows
from sb3_irl.units.encoder import Encoder

#: Rows in a survey; of learned features, which cost a pass of their extractor, fewer.
ROWS, LEARNED_ROWS = 4_096, 256
#: A survey is due when experience has grown by this share, or after so many steps or updates.
GROWTH, INTERVAL = 0.05, 500
#: Where episodes end, staying alive is worth the mean reward, so the rewards' scale is at least this share of it.
ALIVE_SHARE = 0.25
#: A rare penalty would drown the differences that matter every day, so it sets the scale only if it is this many times it.
LARGEST_PENALTY = 50.0
#: A tracker looks as far ahead as its slowest measured value takes to cross a deviation, and at least this many steps.
SHORTEST_HORIZON = 20.0
#: Shares of the rewards' variance: the most that the ESE may leave unexplained, and the least that the state must add.
UNEXPLAINED, TELLING = 0.1, 0.01


class Survey:
    """Keeps the statistics in `encoder` and `networks` in step with a source of experience."""

    def __init__(self, encoder: Encoder, networks: Networks, fence: Fence | None = None) -> None:
        self.encoder, self.networks, self.fence, self.screen = encoder, networks, fence, RewardScreen()
        #: The shares of steps that terminate, and that are followed by another in their episode.
        self.hazard, self.continuity = 0.0, 1.0
        #: Whether nothing seen so far favours one state over another.
        self.lost = False
        #: The most steps over which the mean reward adds up to less than the penalty for terminating.
        self.safe_horizon = math.inf
        #: The steps that a tracker need look ahead.
        self.settling = math.inf
        #: How far the source stands for all experience. Under 1, it cannot say what has never been seen.
        self.held = 1.0
        #: The highest reward that has been drawn and believed.
        self.best = -math.inf
        self._last: tuple[int, int] | None = None

    @property
    def longest_horizon(self) -> float:
        """The default discount looks no further. With more than half of `safe_horizon` it might pay to trip the plant."""
        return max(min(self.safe_horizon / 2, self.settling), 2)

    def expire(self) -> None:
        self._last = None

    def is_due(self, experience: int, n_updates: int) -> bool:
        if self._last is None:
            return True
        steps, updates = experience - self._last[0], n_updates - self._last[1]
        return steps >= GROWTH * experience or max(steps, updates) >= INTERVAL

    def screened(self, windows: Windows) -> Windows:
        """`windows` with glitches taken out of their rewards."""
        screen, reward, action = self.screen, windows.reward[0], windows.action[0]
        if rows := screen.unknown(reward, action):
            bounds, (before, after) = screen.bounds, (part.numpy(force=True) for part in self._features(windows))
            screen.judge(rows, reward, windows.terminated[0], before, after, action)
            if screen.bounds != bounds:
                self.expire()
        windows = windows._replace(reward=screen.clean(windows.reward))
        self.best = min(max(self.best, float(windows.reward[0].max())), screen.bounds[1])
        return windows

    @torch.no_grad()
    def take(self, source: Source, experience: int, n_updates: int) -> None:
        encoder, estimator, population = self.encoder, self.networks.estimator, len(source)
        windows = _single_steps(source, min(LEARNED_ROWS if encoder.n_learned else ROWS, 8 * population))
        # A buffer that holds little of what the networks have learned from must not redefine their inputs.
        rate = min(max(10 * INTERVAL / max(experience, 1), 0.1), 0.5) * self.held**2
        whole = self.held == 1
        if not encoder.moments.count:
            encoder.set_origin(encoder.sensor.tensors(windows.observe(np.zeros(len(windows.weight), int))))
        self.hazard = float(np.average(windows.terminated[0], weights=windows.weight))
        self.continuity = float(windows.mask[1].mean()) if len(windows.mask) > 1 else 1 - self.hazard
        low, high = usual_range(torch.as_tensor(windows.reward[0]), population)
        self.screen.set_usual(low.item(), high.item(), self.hazard * population)
        windows = self.screened(windows)
        before, after = self._features(windows)
        shift, scale = measure(before, population)
        if encoder.size > encoder.n_own:  # an error is counted from zero
            shift[encoder.n_own :], scale[encoder.n_own :] = measure(before[:, encoder.n_own :], population, centre=False)
        encoder.moments.update(shift, scale, rate, whole)
        if self.fence:
            self.fence.place(*encoder.standardisation())
        state = encoder.standardise(before)
        _, scale = measure(encoder.standardise(after) - state, population, centre=False)
        if encoder.size > encoder.n_own and (slowest := scale[encoder.tracked[0].cpu()].min().item()):
            self.settling = max(1 / slowest, SHORTEST_HORIZON)
        mean, spread = self._measure_rewards(windows, population)
        scale = torch.cat([scale, scale.new_tensor([HIDDEN_CHANGE] * (estimator.n_states - encoder.size) + [spread])])
        estimator.changes.update(scale.new_tensor([0.0] * estimator.n_states + [mean]), scale, rate, whole)
        if not self.networks.critic.is_staffed():
            for critic in (self.networks.critic, self.networks.critic_target):
                critic.staff(bool(estimator.ends))
        self.lost = (
            whole
            and not (estimator.ends or len(self.screen.rare()))
            and not (spread and self._state_matters(estimator.start(state), windows))
        )
        # Learned features would go stale, and a state that rests on earlier steps cannot be formed from one.
        if whole and not (encoder.n_learned or isinstance(estimator, Observer) or encoder.size > encoder.n_own):
            action, reward, ended = (
                state.new_tensor(part[0]) for part in (windows.action, windows.reward, windows.terminated)
            )
            self.networks.keepsakes.keep(before, action, reward, after, ended)
        self._last = experience, n_updates

    def _state_matters(self, state: Tensor, windows: Windows) -> bool:
        """False once the ESE explains the rewards, and does so as well from each action in an unrelated state."""
        estimator = self.networks.estimator
        reward, action = (state.new_tensor(part[0]) for part in (windows.reward, windows.action))
        reward = (reward - estimator.changes.shift[-1]) * estimator.changes.gain[-1]
        own, other = ((estimator(each, action).drift[:, -1] - reward).square().mean() for each in (state, state.roll(1, 0)))
        return bool(own > UNEXPLAINED or other - own > TELLING)

    def _measure_rewards(self, windows: Windows, population: int) -> tuple[float, float]:
        """The rewards' shift and scale. A sample may miss a rare one, so those are counted from the screen's memory."""
        screen, reward, ended = self.screen, windows.reward[0].astype(float), windows.terminated[0] > 0
        if ended.any():
            self.networks.estimator.ends.fill_(1)
        usual = reward.clip(*screen.fence)
        mean = float(np.median(usual) + (usual - np.median(usual)).mean()) if self.networks.critic.centred else 0.0
        rare = screen.rare() - mean
        spread = math.sqrt(np.square(usual - mean).mean() + np.square(rare.clip(0)).sum() / population)
        spread = max(spread, -rare.min(initial=0) / LARGEST_PENALTY)
        if ended.any() and not ended.all():
            penalty, running = np.median(reward[ended]), reward[~ended].mean()
            penalised = penalty < reward[~ended].min() and running < 0
            self.safe_horizon = penalty / running if penalised else math.inf
        lasting = self.continuity if self.networks.estimator.ends else 0.0
        return mean, max(spread, ALIVE_SHARE * abs(mean) * lasting)

    @torch.no_grad()
    def _features(self, windows: Windows) -> list[Tensor]:
        steps = np.zeros(len(windows.weight), int)
        return [self.encoder.features(self.encoder.sensor.tensors(windows.observe(each))) for each in (steps, steps + 1)]


def _single_steps(source: Source, size: int) -> Windows:
    """A sample whose rows are steps of the plant, which a buffer of several-step jumps gives only every other time."""
    draws = (source.sample(size, 2, 1.0) for _ in range(20))
    return next((windows for windows in draws if windows.model_weight.any()), None) or source.sample(size, 2, 1.0)
