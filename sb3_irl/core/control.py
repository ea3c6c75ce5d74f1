"""The one control step behind collection, `predict`, the controller and its exports."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sb3_irl.core.actor import ActionGenerator
from sb3_irl.core.dynamics import StateEstimator
from sb3_irl.core.fence import Fence
from sb3_irl.core.senses import Parts, Senses
from sb3_irl.core.tracking import BIAS_MEMORY, Errors, extend

#: Replaces the policy's wish, given the wish and the previous action. Limits are applied after it.
type Override = Callable[[Tensor, Tensor], Tensor]

#: Under a delay, an applied action that is this far from its command has overridden it.
#: A mere echo must not undo newer commands.
OVERRIDDEN = 1e-5
#: Once readings are too old, the action moves to rest by at most this much in a reference step.
RAMP = 0.1


class Memory(NamedTuple):
    """What a controller remembers between steps."""

    #: The last actions sent, oldest first, each (B, m).
    sent: list[Tensor]
    #: Increments that have been chosen and not yet sent.
    planned: list[Tensor]
    parts: Parts


class ControlLaw(nn.Module):
    """(reading, memory) to (action, next memory).

    Outside this class a memory is one flat tensor, with actions as offsets from `rest`, so that zeros start an episode.

    :param rest: the action that an episode starts from, (m,)
    :param reach: the farthest move in one step, (m,); None for no limit
    :param sizes: of a reading and of the ESE's state
    :param errors: the columns of a reading that are tracking errors, if any
    """

    #: How many steps old the state is from which an action is chosen.
    lag = 0
    rest: Tensor
    reach: Tensor | None

    def __init__(
        self,
        senses: Senses,
        rest: Tensor,
        reach: Tensor | None,
        sizes: tuple[int, int],
        errors: Errors | None = None,
        fence: Fence | None = None,
    ) -> None:
        super().__init__()
        self.senses, self.errors, self.fence = senses, errors, fence
        self.h, self.delay, self.max_age = senses.h, senses.delay, senses.max_age
        self.n_actions, self.n_sent = len(rest), senses.delay + senses.max_age + 1
        #: Whether the state is an estimate, and not the reading itself.
        self.estimates = self.n_sent > 1 or senses.filters
        self.sizes = senses.sizes(*sizes) if self.estimates else {}
        if errors:
            self.sizes |= {"last": sizes[1], "started": 1} | ({"bias": errors.stop - errors.start} if self.estimates else {})
        self.n_slots = self.n_sent + self.lag
        self.sections = [self.n_actions] * self.n_slots + list(self.sizes.values())
        self.memory_size, self.offset = sum(self.sections), bool(rest.any())
        self.register_buffer("rest", rest, persistent=False)
        self.register_buffer("reach", reach, persistent=False)

    @property
    def needs_estimator(self) -> bool:
        return bool(self.sizes or self.fence)

    def unpack(self, memory: Tensor) -> Memory:
        slots = [memory] if len(self.sections) == 1 else list(memory.split_with_sizes(self.sections, 1))
        sent = [slot + self.rest if self.offset else slot for slot in slots[: self.n_sent]]
        return Memory(sent, slots[self.n_sent : self.n_slots], dict(zip(self.sizes, slots[self.n_slots :], strict=True)))

    def pack(self, memory: Memory) -> Tensor:
        slots = [slot - self.rest if self.offset else slot for slot in memory.sent] + memory.planned
        slots += [memory.parts[name] for name in self.sizes]
        return torch.cat(slots, 1) if len(slots) > 1 else slots[0]

    def memory_at(self, action: Tensor) -> Tensor:
        """The memory of an actuator that has been holding `action`, (B, m)."""
        blank = self.unpack(action.new_zeros(len(action), self.memory_size))
        return self.pack(blank._replace(sent=[action] * self.n_sent))

    def forward(
        self,
        actor: ActionGenerator,
        estimator: StateEstimator | None,
        reading: Tensor,
        memory: Tensor,
        age: Tensor | None = None,
        applied: Tensor | None = None,
        noise: Tensor | None = None,
        override: Override | None = None,
    ) -> tuple[Tensor, Tensor]:
        """
        :param age: by how many steps each reading is older than `delay` says, (B, 1); negative where none has come
        :param applied: the action that really took effect in the step before the reading, (B, m); NaN where unknown
        """
        sent, planned, parts = self.unpack(memory)
        previous, state, live = sent[-1], reading, None if age is None else age >= 0
        if applied is not None:
            overridden = (applied - sent[-self.delay - 1]).abs() >= (OVERRIDDEN if self.delay else 0.0)
            previous = torch.where(overridden, applied, previous)
            sent[-self.delay - 1] = torch.where(overridden, applied, sent[-self.delay - 1])
        if self.estimates:
            assert estimator is not None
            state, live = self.senses.perceive(estimator, reading, age, sent, parts)
        miss = self._miss(estimator, state, previous, parts) if self.fence and self.errors else None
        cue = self._track(estimator, state, previous, live, parts) if self.errors else state
        action, planned = self._decide(actor, cue, previous, planned, noise, override)
        if self.fence:
            assert estimator is not None
            action = self.fence.filter(estimator, state, miss, action, lambda wish: self.limit(wish, previous))
        if live is not None:
            action = torch.where(live, action, self._blind(previous, parts))
        return action, self.pack(Memory([*sent[1:], action], planned, parts))

    def _miss(self, estimator: StateEstimator | None, state: Tensor, previous: Tensor, parts: Parts) -> Tensor:
        """The ESE's error on the step that led to `state`, as it would be over one training step."""
        assert estimator is not None
        return (state - estimator.roll(parts["last"], [previous], self.h)) * parts["started"] * (estimator.h / self.h)

    def _track(
        self, estimator: StateEstimator | None, state: Tensor, previous: Tensor, live: Tensor | None, parts: Parts
    ) -> Tensor:
        """What a tracking APG reads. In the long run its error is the measured one, however wrong the ESE is."""
        assert estimator is not None and self.errors
        new = {}
        if self.estimates:
            lead = self.errors.of(state) - self.errors.of(parts.get("reading", parts["belief"]))
            new["bias"] = parts["bias"].lerp(lead, min(self.h / BIAS_MEMORY, 1.0))
            state = state - nn.functional.pad(new["bias"], (self.errors.start, state.shape[1] - self.errors.stop))
        cue = extend(estimator, state, torch.where(parts["started"] > 0, parts["last"], state), previous)
        new |= {"last": state, "started": torch.ones_like(parts["started"])}
        parts |= new if live is None else {name: torch.where(live, part, parts[name]) for name, part in new.items()}
        return cue

    def _blind(self, previous: Tensor, parts: Parts) -> Tensor:
        """The action without a reading to go by: the last one, and past `max_age` a ramp to rest."""
        if not self.max_age:
            return self.limit(previous, previous)
        move = (self.rest - previous).clamp(-RAMP * self.h, RAMP * self.h) * (parts["age"] > self.max_age + 1)
        return self.limit(previous + move, previous)

    def _decide(
        self,
        actor: ActionGenerator,
        state: Tensor,
        previous: Tensor,
        planned: list[Tensor],
        noise: Tensor | None,
        override: Override | None,
    ) -> tuple[Tensor, list[Tensor]]:
        """The action to send, and the increments planned after it."""
        return self.limit(self._follow(actor, state, previous, noise), previous, override), []

    def _follow(self, actor: ActionGenerator, state: Tensor, action: Tensor, noise: Tensor | None) -> Tensor:
        if noise is None:
            return actor.step(state, action, self.h)
        increment = actor.increment(state, action, self.h)
        return increment.squash(increment.latent(noise))

    def limit(self, wish: Tensor, previous: Tensor, override: Override | None = None) -> Tensor:
        """The guarantee: whatever is wished, the action is a number, within reach and within bounds."""
        wish = override(wish, previous) if override else wish
        action, reach = torch.where(wish.isnan(), previous, wish), self.reach
        if reach is not None:
            action = action.clamp(previous - reach, previous + reach)
        return action.clamp(-1, 1)
