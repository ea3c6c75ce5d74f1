"""The one control step behind collection, `predict`, the controller and the ONNX file."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sb3_irl.core.actor import ActionGenerator
from sb3_irl.core.dynamics import StateEstimator

#: Replaces the policy's wish, given the wish and the previous action. Limits are applied after it.
type Override = Callable[[Tensor, Tensor], Tensor]


class Memory(NamedTuple):
    """What a controller remembers between steps, each entry (B, m)."""

    #: The last max(delay, 1) actions sent, oldest first.
    sent: list[Tensor]
    #: Increments that have been chosen and not yet sent.
    planned: list[Tensor]


class ControlLaw(nn.Module):
    """(state, memory) to (action, next memory).

    Outside this class a memory is one flat tensor, with actions as offsets from `rest`, so that zeros start an episode.

    :param h: the control step
    :param delay: how many sent actions have yet to act on the state
    :param rest: the action that an episode starts from, (m,)
    :param reach: the farthest move in one step, (m,); None for no limit
    """

    #: How many steps old the state is from which an action is chosen.
    lag = 0
    rest: Tensor
    reach: Tensor | None

    def __init__(self, h: float, delay: int, rest: Tensor, reach: Tensor | None) -> None:
        super().__init__()
        self.h, self.delay = h, delay
        self.n_actions, self.n_sent = len(rest), max(delay, 1)
        self.memory_size = (self.n_sent + self.lag) * self.n_actions
        self.offset = bool(rest.any())
        self.register_buffer("rest", rest, persistent=False)
        self.register_buffer("reach", reach, persistent=False)

    def unpack(self, memory: Tensor) -> Memory:
        slots = [memory] if self.memory_size == self.n_actions else list(memory.chunk(self.n_sent + self.lag, 1))
        return Memory([slot + self.rest if self.offset else slot for slot in slots[: self.n_sent]], slots[self.n_sent :])

    def pack(self, memory: Memory) -> Tensor:
        slots = [slot - self.rest if self.offset else slot for slot in memory.sent] + memory.planned
        return torch.cat(slots, 1) if len(slots) > 1 else slots[0]

    def memory_at(self, action: Tensor) -> Tensor:
        """The memory of an actuator that has been holding `action`, (B, m)."""
        return self.pack(Memory([action] * self.n_sent, [torch.zeros_like(action)] * self.lag))

    def forward(
        self,
        actor: ActionGenerator,
        estimator: StateEstimator | None,
        state: Tensor,
        memory: Tensor,
        noise: Tensor | None = None,
        override: Override | None = None,
    ) -> tuple[Tensor, Tensor]:
        parts = self.unpack(memory)
        if self.delay:
            assert estimator is not None
            state = estimator.roll(state, parts.sent, self.h)
        action, planned = self._decide(actor, state, parts, noise, override)
        return action, self.pack(Memory([*parts.sent[1:], action], planned))

    def _decide(
        self, actor: ActionGenerator, state: Tensor, memory: Memory, noise: Tensor | None, override: Override | None
    ) -> tuple[Tensor, list[Tensor]]:
        """The action to send, and the increments planned after it."""
        return self._limit(self._follow(actor, state, memory.sent[-1], noise), memory.sent[-1], override), []

    def _follow(self, actor: ActionGenerator, state: Tensor, action: Tensor, noise: Tensor | None) -> Tensor:
        if noise is None:
            return actor.step(state, action, self.h)
        increment = actor.increment(state, action, self.h)
        return increment.squash(increment.latent(noise))

    def _limit(self, wish: Tensor, previous: Tensor, override: Override | None = None) -> Tensor:
        """The guarantee: whatever is wished, the action is a number, within reach and within bounds."""
        wish = override(wish, previous) if override else wish
        action, reach = torch.where(wish.isnan(), previous, wish), self.reach
        if reach is not None:
            action = action.clamp(previous - reach, previous + reach)
        return action.clamp(-1, 1)
