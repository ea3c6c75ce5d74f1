"""What an update needs to know."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    """`lagged` is the paper's timing. The rest are `IRL`'s arguments, with any head start applied."""

    terms: dict[str, float]
    h: float
    gamma: float
    n_steps: int
    lagged: bool
    smoothness: float
    target_entropy: float
    pessimism: float
    collocation_ratio: float
    lipschitz_bound: float
    #: 1 at the start of a model's life, and toward 0 as experience grows.
    scarcity: float
