"""Files of earlier formats, as today's code reads them."""

import pickle
from itertools import product
from typing import Any, override

import torch
from torch import Tensor, nn

from sb3_irl.adapters.time_step import FORMAT_1
from sb3_irl.config.options import DECLARATIONS

#: Of models and replay buffers.
FORMAT_VERSION = 2
#: Format 1 knew a default's schedule by the option's name. Any other was a head start.
SCHEDULES_1 = {"gamma": "GrowingHorizon", "smoothness": "AffordableGrowth", "prediction": "Growth"}


def migrate_model(data: dict[str, Any]) -> None:
    """Bring a model's saved attributes to the present format."""
    if data["format_version"] == 1:
        # It kept each default's final value and its start, and knew that a value was given if it differed from that.
        finals = data | data["terms"]
        starts = {name: first for name, (final, first) in data.pop("head_start").items() if finals[name] == final}
        data["schedules"] = {name: [SCHEDULES_1.get(name, "HeadStart"), first] for name, first in starts.items()}
        data["given"] = sorted(DECLARATIONS.keys() & data.keys() - starts.keys())
        data["_dt_origin"] = FORMAT_1, True, None
        data.pop("_structure")
    data["format_version"] = FORMAT_VERSION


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
