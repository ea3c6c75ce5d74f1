"""How hard to train, given the experience so far."""

from typing import Any

import numpy as np

from sb3_irl.core.settings import Settings

#: The fewest and the most updates in a round.
ROUNDS = 4, 16
#: Wide observations gain nothing from long rounds, so a round's length times their size stays under this if it can.
ROUND_FEATURES = 2_000
#: A head start has halved after this many reference steps of experience; later under a rate limit, which makes
#: the action one more state to explore.
HEAD_START_STEPS, LIMITED_HEAD_START_STEPS = 1_000, 2_500
#: The defaults that grow do so between these numbers of steps.
GROWTH = 10_000, 50_000
#: The default rate cost stops growing when it takes this share of a typical reward from the critic's targets.
RATE_BUDGET = 0.3
#: After a resume without its buffer, updates are back at their full pace once this many transitions have arrived.
REFILL_STEPS = 5_000


def scarcity(model: Any) -> float:
    """The share of a head start that is left: 1 without experience, then falling to 0."""
    half_life = HEAD_START_STEPS if model.max_rate is None else LIMITED_HEAD_START_STEPS
    return 1 / (1 + (model.experience * model.h / half_life) ** 2)


def boost(model: Any, name: str) -> float:
    """The present factor on an option with a head start. It lapses if the user gives the option another value."""
    final, factor = model.head_start.get(name, (None, 1.0))
    if getattr(model, name) != final:
        return 1.0
    return 1 + (factor - 1) * scarcity(model)


def _grown(model: Any, first: float, final: float) -> float:
    return float(np.interp(model.experience, GROWTH, (first, final)))


def smoothness(model: Any, settings: Settings, activity: float) -> float:
    """The present weight of the rate cost, when the mean of Δa² is `activity`.

    The default grows only as far as the task can afford. Past that, a fast gait is given up for standing still.
    """
    final, first = model.head_start.get("smoothness", (None, None))
    if model.smoothness != final:
        return model.smoothness
    # A TD target spans all its decisions' rewards, and is charged for one decision.
    affordable = RATE_BUDGET * settings.n_decisions * settings.h**2 / max(activity, 1e-12)
    return min(_grown(model, first, final), max(first, affordable))


def discount(model: Any) -> float:
    """The present gamma. A long horizon from the start teaches a body to stand still, and a short one for good, to dive."""
    final, first = model.head_start.get("gamma", (None, None))
    if model.gamma != final or final == first:
        return model.gamma
    return 1 - 1 / _grown(model, 1 / (1 - first), 1 / (1 - final))


def weights(model: Any) -> dict[str, float]:
    """The terms' present weights.

    The likelihood alone fits what is easy to predict, which serves the first episodes best, but it writes contacts
    off as noise. The prediction error, which a forecast needs, therefore joins it later.
    """
    final, first = model.head_start.get("prediction", (None, None))
    if model.terms["prediction"] != final:
        return model.terms
    return model.terms | {"prediction": _grown(model, first, final)}


def round_size(model: Any) -> int:
    """How many updates share one draw from the buffer and one pass for their targets: more as learning slows."""
    fewest, most = ROUNDS
    grown = int(2 * model.experience * model.h / HEAD_START_STEPS)
    return max(min(grown, most, ROUND_FEATURES // model.policy.encoder.size), fewest)


def updates_earned(model: Any, n_collected: int) -> float:
    """The updates, perhaps a fraction, that a rollout of `n_collected` transitions pays for."""
    if model.experience <= model.learning_starts:
        return 0.0
    earned = model.gradient_steps
    if earned < 0:  # the head start is counted in reference steps, so it costs the same at any rate
        earned = n_collected * model.update_ratio * (1 + (boost(model, "update_ratio") - 1) * min(model.h, 1))
    return earned * _refilled(model) ** 2


def _refilled(model: Any) -> float:
    """1, unless the buffer was left behind. A few good episodes alone would teach the model to forget all else."""
    buffer = model.replay_buffer
    surely_kept = model.experience * (0.25 if model.storage == "bernoulli" else 0.9)
    expected = min(surely_kept, buffer.buffer_size * buffer.n_envs, REFILL_STEPS)
    return min(buffer.size() * buffer.n_envs / expected, 1)
