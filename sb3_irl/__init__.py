"""Incremental Reinforcement Learning for Stable-Baselines3."""

from sb3_irl import metrics, wrappers
from sb3_irl.controller import Controller
from sb3_irl.irl import IRL
from sb3_irl.policies import CnnPolicy, MlpPolicy, MultiInputPolicy

__version__ = "0.2.0"
__all__ = ["IRL", "CnnPolicy", "Controller", "MlpPolicy", "MultiInputPolicy", "metrics", "wrappers"]
