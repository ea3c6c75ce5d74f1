"""Incremental Reinforcement Learning for Stable-Baselines3."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sb3_irl import deploy, metrics, wrappers
    from sb3_irl.deploy import Controller
    from sb3_irl.irl import IRL
    from sb3_irl.policies import CnnPolicy, MlpPolicy, MultiInputPolicy

__version__ = "0.3.0"
__all__ = ["IRL", "CnnPolicy", "Controller", "MlpPolicy", "MultiInputPolicy", "deploy", "metrics", "wrappers"]


def __getattr__(name: str) -> object:
    """Import on first use, so that `sb3_irl.deploy` works where Stable-Baselines3 is not installed."""
    if name not in __all__:
        raise AttributeError(f"module 'sb3_irl' has no attribute {name!r}")
    home = name if name.islower() else {"IRL": "irl", "Controller": "deploy"}.get(name, "policies") + f":{name}"
    return resolve_name(f"sb3_irl.{home}")
