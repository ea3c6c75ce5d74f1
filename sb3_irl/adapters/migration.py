"""Files of earlier formats, as today's code reads them."""

import pickle
from itertools import product
from typing import Any, override

import torch
from torch import Tensor, nn

from sb3_irl.adapters.time_step import FORMAT_1
from sb3_irl.config.options import DECLARATIONS, DEFAULT_TERMS

#: Of models and replay buffers.
FORMAT_VERSION = 3


def migrate_model(data: dict[str, Any]) -> None:
    """Bring a model's saved attributes to the present format."""
    if data["format_version"] == 1:
        # It kept each default's final value and first factor, and knew that a value was given if it differed from that.
        finals = data | data["terms"]
        starts = {name: first for name, (final, first) in data.pop("head_start").items() if finals[name] == final}
        data["schedules"] = {name: ["GrowingHorizon" if name == "gamma" else "HeadStart", starts[name]] for name in starts}
        data["given"] = sorted(DECLARATIONS.keys() & data.keys() - starts.keys())
        data["_dt_origin"] = FORMAT_1, True, None
        data.pop("_structure")
    if data["format_version"] <= 2:
        _settle_growth(data)
        data["terms"] = {"imitation": DEFAULT_TERMS["imitation"]} | data["terms"]
        data["policy_kwargs"] = migrate_networks(data["policy_kwargs"])
    data["format_version"] = FORMAT_VERSION


def _settle_growth(data: dict[str, Any]) -> None:
    """Up to format 2, two defaults grew between steps 10,000 and 50,000. They stay where they have got to."""
    grown, schedules = min(max((data["experience"] - 10_000) / 40_000, 0), 1), data["schedules"]
    activity = data["_collector_state"].pop("activity", 0)
    if "prediction" in schedules:
        data["terms"] = {**data["terms"], "prediction": schedules.pop("prediction")[1] + grown * data["terms"]["prediction"]}
    if "smoothness" in schedules:
        first = schedules.pop("smoothness")[1]
        affordable = 0.3 * data["n_steps"] * (data["dt"] / data["reference_dt"]) ** 2 / max(activity, 1e-12)
        data["smoothness"] = min(first + grown * (data["smoothness"] - first), max(first, affordable))


def migrate_networks(arguments: dict[str, Any]) -> dict[str, Any]:
    """Up to format 2, critics were scalar, nothing was batch-normalised, forecasts were fixed, and none had a word."""
    return {"n_bins": 0, "batch_norm": False, "adaptive": False} | arguments


def migrate_weights(policy: nn.Module, weights: dict[str, Tensor], prefix: str, *args: object) -> None:
    """A hook of `load_state_dict` that brings a policy's weights to the present format."""
    if f"{prefix}encoder.moments.variance" not in weights:
        return
    for moments, name in product(("encoder.moments", "networks.estimator.changes"), ("mean", "variance")):
        del weights[f"{prefix}{moments}.{name}"]
    for name, value in {
        "history": -1,
        "encoder.origin": 0,
        "networks.estimator.ends": 1,
        "networks.keepsakes.rows": 0,
    }.items():
        weights.setdefault(prefix + name, torch.full_like(policy.get_buffer(name), value))


class BufferUnpickler(pickle.Unpickler):
    @override
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class("sb3_irl.paper.replay" if module == "sb3_irl.buffers" else module, name)


def history_of(attributes: dict[str, Any]) -> list[float]:
    """A policy's `history` from a saved model's attributes, which format 1 has too."""
    return [attributes["experience"], attributes["_n_updates"], bool(attributes["_observation_stats"])]
