"""The presets: each is a row of values for `IRL`'s arguments. An explicit argument overrides its preset.

A function stands for a value that depends on those above it; `h` is the step in reference steps.
"""

import math
import warnings
from contextlib import suppress
from typing import Any

from torch import nn

from sb3_irl import pacing
from sb3_irl.checks import positive
from sb3_irl.core.settings import steps_in_reference

#: The reference step in seconds, and the step assumed for an environment that does not state one.
STANDARD_DT = 0.05
#: A reference step is at most this share of the discount's horizon.
HORIZON_SHARE = 1 / 40
#: The default horizon in seconds, and the fewest and the most steps that it may span.
HORIZON, HORIZON_STEPS = 2.0, (100, 300)


def environment_dt(model: Any) -> float:
    """The step that the environment states as `dt` or `tau`, or else 50 ms."""
    for name in ("dt", "tau"):
        if model.env is not None and model.env.has_attr(name):  # asking for a missing name kills a subprocess
            with suppress(ValueError):  # the name may mean something else there
                return positive(name, model.env.get_attr(name, 0)[0])
    if model.max_rate is not None:
        warnings.warn(f"The environment states no time step, so max_rate assumes dt={STANDARD_DT}. Pass dt.", stacklevel=2)
    return STANDARD_DT


def reference_dt(model: Any) -> float:
    """50 ms, but no longer than a small share of the first horizon, and no shorter than one step.

    A fixed unit alone would freeze the action of a 1 kHz plant whose horizon is a tenth of a second.
    Both limits are times, so the result is the same at any rate that keeps the horizon.
    """
    dt, gamma = model.dt, pacing.discount(model)
    horizon = dt / (1 - gamma) if gamma < 1 else math.inf
    return max(dt, min(STANDARD_DT, HORIZON_SHARE * horizon))


def _joints(model: Any) -> int:
    """More joints need a longer, quicker and gentler warm-up: any other throws a body over, and it then learns to crawl."""
    return min(model.n_actions, 10)


DEFAULT: dict[str, Any] = {
    "dt": environment_dt,
    "gamma": lambda model: 1 - 1 / min(max(HORIZON / model.dt, HORIZON_STEPS[0]), HORIZON_STEPS[1]),
    "reference_dt": reference_dt,
    "learning_rate": 1e-3,
    "learning_starts": lambda model: round(100 * _joints(model) / model.h),
    "batch_size": 96,
    "tau": 0.02,
    "target_update_interval": 1,
    "train_freq": 1,
    "gradient_steps": -1,
    "update_ratio": 1.0,
    "policy_delay": 3,
    "n_steps": lambda model: min(steps_in_reference(model.h), 20),
    "ent_coef": "auto",
    # One action can be precise; a body with many joints needs more noise in each to find a gait.
    "target_entropy": lambda model: -0.75 - 0.25 * model.n_actions,
    "smoothness": 3.0,
    "pessimism": 1.0,
    "collocation_ratio": 0.25,
    "lipschitz_bound": 10.0,
    "warmup_correlation": lambda model: 0.9 ** _joints(model),
    "warmup_std": lambda model: _joints(model) ** -0.5,
    # Under a rate limit the noise drives the action's rate, which is one lag already.
    "noise_correlation": lambda model: 0.5 if model.max_rate is None else 0.0,
    "increment": "exponential",
    "timing": "current",
    "diffusion": "diagonal",
    "storage": "uniform",
    "terms": {
        "td": 1,
        "collocation": 1,
        "likelihood": 1,
        "prediction": 50,
        "termination": 1,
        "improvement": 1,
        "temperature": 1,
    },
    "policy_kwargs": {"net_arch": [128, 128], "activation_fn": nn.SiLU, "layer_norm": True, "n_critics": 2},
    "head_start": {
        # Unless the user has set them, these start at that multiple,
        "update_ratio": 3.0,
        "learning_rate": 6.0,
        "tau": 5.0,
        "collocation_ratio": 6.0,
        "policy_delay": 0.5,
        # and these grow from that value.
        "gamma": 0.99,
        "smoothness": 0.5,
        "prediction": 0.0,
    },
}

PAPER: dict[str, Any] = DEFAULT | {
    "dt": STANDARD_DT,
    "gamma": lambda model: 0.6**model.dt,
    "learning_rate": 3e-3,
    "tau": 1.0,
    "target_update_interval": "rollout",
    "train_freq": (1, "episode"),
    "update_ratio": 0.5,
    "policy_delay": 1,
    "n_steps": 1,
    "smoothness": 0.5,
    "warmup_std": 1.0,
    "noise_correlation": 0.0,
    "increment": "euler",
    "timing": "previous",
    "diffusion": "full",
    "terms": {
        "td": 1,
        "kolmogorov": 0.1,
        "likelihood": 1,
        "prediction": 1,
        "state_lipschitz": 0.01,
        "score": 0.1,
        "generator": 1,
        "action_lipschitz": 0.01,
        "range": 1,
        "temperature": 1,
    },
    "policy_kwargs": {"net_arch": [64, 64], "activation_fn": nn.Sigmoid, "layer_norm": False, "n_critics": 1},
    "head_start": {},
}

PRESETS = {"default": DEFAULT, "paper": PAPER}
