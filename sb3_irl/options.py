"""What each of `IRL`'s arguments may be, and how a preset fills in those left out."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from stable_baselines3.common.type_aliases import TrainFreq

from sb3_irl.checks import choice, number, positive, whole
from sb3_irl.core.objective import TERMS
from sb3_irl.presets import PRESETS

#: Each control step rolls the ESE through the whole queue, so the time of a step grows with the delay.
LONGEST_DELAY = 100
INITIAL_TEMPERATURE = 0.1
#: The options that `IRL` hands to its policy.
PLANT = ("dt", "reference_dt", "max_rate", "delay", "increment", "timing", "diffusion")
#: SAC's arguments for gSDE, with the values that turn it off.
GSDE = {"use_sde": False, "sde_sample_freq": -1, "use_sde_at_warmup": False}


def _learning_rate(name: str, value: Any) -> Any:
    return value if callable(value) else number(name, value)


def _ent_coef(name: str, value: Any) -> str | float:
    if isinstance(value, str) and value.startswith("auto"):
        positive(f"The start of {name}={value!r}", initial_temperature(value))
        return value
    return number(name, value)


def initial_temperature(ent_coef: str | float) -> float:
    """α at the start, from "auto", "auto_0.1" or a number."""
    start = INITIAL_TEMPERATURE if ent_coef == "auto" else str(ent_coef).removeprefix("auto_")
    return number(f"The value in ent_coef={ent_coef!r}", start)


def _train_freq(name: str, value: Any) -> Any:
    if isinstance(value, TrainFreq):
        value = value.frequency, value.unit.value
    if isinstance(value, tuple | list) and len(value) == 2:
        return whole(name, value[0], 1), value[1]
    return whole(name, value, 1), "step"


def _terms(name: str, value: Any) -> dict[str, float]:
    return dict.fromkeys(TERMS, 0.0) | {
        choice(f"Each key of {name}", key, TERMS): number(f"{name}[{key!r}]", value[key]) for key in value
    }


RULES: dict[str, Callable[[str, Any], Any]] = {
    "dt": positive,
    "gamma": partial(number, high=1),
    "reference_dt": positive,
    "delay": partial(whole, high=LONGEST_DELAY),
    "learning_rate": _learning_rate,
    "buffer_size": partial(whole, low=1),
    "learning_starts": whole,
    "batch_size": partial(whole, low=1),
    "tau": partial(number, high=1),
    "target_update_interval": lambda name, value: value if value == "rollout" else whole(name, value, 1),
    "train_freq": _train_freq,
    "gradient_steps": partial(whole, low=-1),
    "update_ratio": number,
    "policy_delay": partial(whole, low=1),
    "n_steps": partial(whole, low=1, high=1_000),
    "ent_coef": _ent_coef,
    "target_entropy": partial(number, low=-math.inf),
    "smoothness": number,
    "pessimism": partial(number, high=1),
    "collocation_ratio": partial(positive, high=100),
    "lipschitz_bound": number,
    "warmup_correlation": partial(number, high=1),
    "warmup_std": number,
    "noise_correlation": partial(number, high=0.99),  # at 1 no noise would pass
    "increment": partial(choice, choices=("exponential", "euler")),
    "timing": partial(choice, choices=("current", "previous")),
    "diffusion": partial(choice, choices=("diagonal", "full")),
    "storage": partial(choice, choices=("uniform", "bernoulli")),
    "terms": _terms,
    "policy_kwargs": lambda name, value: value,
}


def resolve(model: Any) -> None:
    """Give each of `model`'s options a checked value. Values that a saved model brings are kept."""
    preset = PRESETS[choice("preset", model.preset, PRESETS)]
    for name, off in GSDE.items():
        if getattr(model, name) != off:
            raise ValueError(
                f"{name}={getattr(model, name)!r} asks for gSDE. IRL's exploration is already smooth: remove the argument."
            )
    if model.target_entropy == "auto":
        model.target_entropy = None
    if model.gradient_steps is not None and model.update_ratio is None:
        model.update_ratio = 1.0  # SAC's meaning of gradient_steps=-1
    for name, rule in RULES.items():
        value, default = getattr(model, name), preset.get(name)
        if value is None:
            value = default(model) if callable(default) else default
            omitted = value if isinstance(value, dict) else {name: value}
        elif isinstance(default, dict):
            if not isinstance(value, dict):
                raise ValueError(f"{name} must be a dict; got {value!r}")
            omitted = {key: default[key] for key in default.keys() - value.keys()}
            value = default | value
        else:
            omitted = {}
        model.head_start |= {key: [omitted[key], first] for key, first in preset["head_start"].items() if key in omitted}
        setattr(model, name, rule(name, dict(value) if isinstance(value, dict) else value))
    for name in model.policy_kwargs.keys() & PLANT:
        raise ValueError(f"{name}={model.policy_kwargs[name]!r} does not belong in policy_kwargs: pass it to IRL itself")
    if model.env is not None and model.n_envs > 1 and model.train_freq[1] == "episode":
        raise ValueError(f"train_freq={model.train_freq} needs one environment; got {model.n_envs}. Count it in steps.")
    _keep_structure(model)


def _keep_structure(model: Any) -> None:
    """Refuse to load weights under options that would give their outputs another meaning."""
    structure = {name: getattr(model, name) for name in ("increment", "timing", "diffusion")}
    structure["max_rate"] = model.max_rate is not None
    for name, trained in model._structure.items():
        if structure[name] != trained:
            remedy = "Use model.controller(max_rate=...)" if name == "max_rate" else f"Keep {name}={trained!r}"
            raise ValueError(f"{name}={getattr(model, name)!r} does not fit the saved networks. {remedy}, or train anew.")
    model._structure = structure
