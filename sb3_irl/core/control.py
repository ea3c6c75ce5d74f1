"""The one control step behind collection, `predict`, the controller and the ONNX file."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from sb3_irl.core.action_generator import ActionGenerator
from sb3_irl.core.state_estimator import StateEstimator

#: Replaces the policy's wish, given the wish and the previous action. Limits are applied after it.
Override = Callable[[Tensor, Tensor], Tensor]


class ControlLaw(nn.Module):
    """(state, memory) to (action, next memory).

    The memory lists the last max(delay, 1) actions sent, oldest first, as offsets from `rest`, so that
    zeros start an episode. With the paper's timing it ends with the increment chosen one step earlier.

    :param h: the control step
    :param delay: how many sent actions have yet to act on the state
    :param rest: the action that an episode starts from, (m,)
    :param reach: the farthest move in one step, (m,); None for no limit
    """

    rest: Tensor
    reach: Tensor | None

    def __init__(self, h: float, delay: int, lagged: bool, rest: Tensor, reach: Tensor | None) -> None:
        super().__init__()
        self.h, self.delay, self.lagged = h, delay, lagged
        self.n_actions, self.n_sent = len(rest), max(delay, 1)
        self.memory_size = (self.n_sent + lagged) * self.n_actions
        self.offset = bool(rest.any())
        self.register_buffer("rest", rest, persistent=False)
        self.register_buffer("reach", reach, persistent=False)

    def memory_at(self, action: Tensor) -> Tensor:
        """The memory of an actuator that has been holding `action`, (B, m)."""
        return torch.cat([action - self.rest] * self.n_sent + [torch.zeros_like(action)] * self.lagged, 1)

    def sent(self, memory: Tensor) -> list[Tensor]:
        """The remembered actions, oldest first."""
        slots = [memory] if self.memory_size == self.n_actions else memory.chunk(self.n_sent + self.lagged, 1)[: self.n_sent]
        return [slot + self.rest if self.offset else slot for slot in slots]

    def forward(
        self,
        actor: ActionGenerator,
        estimator: StateEstimator,
        state: Tensor,
        memory: Tensor,
        noise: Tensor | None = None,
        override: Override | None = None,
    ) -> tuple[Tensor, Tensor]:
        sent = self.sent(memory)
        previous = sent[-1]
        if self.delay:
            state = estimator.roll(state, sent, self.h)
        wish = previous + memory[:, -self.n_actions :] if self.lagged else self._follow(actor, state, previous, noise)
        action = self._limit(override(wish, previous) if override else wish, previous)
        slots = [action - self.rest if self.offset else action]
        if self.delay > 1:
            slots.insert(0, memory[:, self.n_actions : self.n_sent * self.n_actions])
        if self.lagged:
            slots.append(self._limit(self._follow(actor, state, action, noise), action) - action)
        return action, torch.cat(slots, 1) if len(slots) > 1 else slots[0]

    def _follow(self, actor: ActionGenerator, state: Tensor, action: Tensor, noise: Tensor | None) -> Tensor:
        if noise is None:
            return actor.step(state, action, self.h)
        increment = actor.forward(state, action, self.h)
        return increment.squash(increment.latent(noise))

    def _limit(self, wish: Tensor, previous: Tensor) -> Tensor:
        """The guarantee: whatever is wished, the action is a number, within reach and within bounds."""
        action, reach = torch.where(wish.isnan(), previous, wish), self.reach
        if reach is not None:
            action = action.clamp(previous - reach, previous + reach)
        return action.clamp(-1, 1)
