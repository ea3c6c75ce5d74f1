"""What ships: a controller that needs torch, NumPy and safetensors, and neither Stable-Baselines3 nor Gymnasium."""

from sb3_irl.deploy.controller import Controller

__all__ = ["Controller"]
