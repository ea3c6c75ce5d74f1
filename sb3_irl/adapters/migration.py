"""Files of earlier formats, as today's code reads them."""

import pickle
from typing import Any, override

from torch import Tensor, nn

from sb3_irl.adapters.time_step import FORMAT_1
from sb3_irl.config.options import DECLARATIONS

#: Of models and replay buffers.
FORMAT_VERSION = 2

#: Format 1 kept each default's final value and first factor under `head_start`, and knew its schedule by its name.
SCHEDULES_1 = {"gamma": "GrowingHorizon", "smoothness": "AffordableGrowth", "prediction": "Growth"}


def migrate_model(data: dict[str, Any]) -> None:
    """Bring a model's saved attributes to the present format."""
    if data["format_version"] == 1:
        finals = data | data["terms"]
        data["schedules"] = {
            name: [SCHEDULES_1.get(name, "HeadStart"), first]
            for name, (final, first) in data.pop("head_start").items()
            if finals[name] == final
        }
        # It did not record what was given. Any value without a schedule may have been.
        data["given"] = sorted(DECLARATIONS.keys() & data.keys() - data["schedules"].keys())
        data["_dt_origin"] = FORMAT_1, True, None
        for name in ("_structure", "lr_schedule"):
            data.pop(name, None)
    data["format_version"] = FORMAT_VERSION


def migrate_weights(policy: nn.Module, weights: dict[str, Tensor], prefix: str, *args: object) -> None:
    """A hook of `load_state_dict` that brings a policy's weights to the present format."""
    if f"{prefix}networks.log_temperature" in weights:
        weights.setdefault(f"{prefix}history", policy.get_buffer("history").new_full((3,), -1))


class BufferUnpickler(pickle.Unpickler):
    @override
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class("sb3_irl.paper.replay" if module == "sb3_irl.buffers" else module, name)


def history_of(attributes: dict[str, Any]) -> list[float]:
    """A policy's `history` from a saved model's attributes, which format 1 has too."""
    return [attributes["experience"], attributes["_n_updates"], bool(attributes["_observation_stats"])]
