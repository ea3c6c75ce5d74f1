"""A small sample of experience that travels with the weights."""

import torch
from torch import Tensor, nn

SIZE = 512


class Keepsakes(nn.Module):
    """Transitions to rehearse when the replay buffer has been left behind.

    A trained policy's new episodes are all alike, and from those alone the networks would forget how to recover.
    """

    rows: Tensor

    def __init__(self, n_states: int, n_actions: int) -> None:
        super().__init__()
        self.sections = [n_states, n_actions, 1, n_states, 1]
        self.register_buffer("rows", torch.zeros(SIZE, sum(self.sections)))

    def is_empty(self) -> bool:
        return not self.rows.any()

    def keep(self, before: Tensor, action: Tensor, reward: Tensor, after: Tensor, terminated: Tensor) -> None:
        """Keep the first rows of a random sample, with features and rewards in the task's units."""
        rows = torch.cat([before, action, reward[:, None], after, terminated[:, None]], 1)
        self.rows.copy_(rows[torch.arange(SIZE) % len(rows)])

    def draw(self, size: int) -> tuple[Tensor, ...]:
        """Random rows, as `keep` takes them."""
        before, action, reward, after, terminated = self.rows[torch.randint(SIZE, (size,))].split(self.sections, 1)
        return before, action, reward[:, 0], after, terminated[:, 0]
