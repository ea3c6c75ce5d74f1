"""From training to a rate-limited ONNX control loop on a plant that is 150 ms late."""

import gymnasium as gym
import numpy as np
import onnxruntime

from sb3_irl import IRL
from sb3_irl.wrappers import ActionDelay

# Train with the actuator's limit, 7 N·m a second, in the loop. The simulator has no delay.
model = IRL("MlpPolicy", "Pendulum-v1", max_rate=7, seed=0).learn(3_000)

# The real plant is three steps late. Compensating that needs no retraining.
model.controller(delay=3).export_onnx("pendulum.onnx")

# From here on, only NumPy and ONNX Runtime are needed. The wrapper stands in for the hardware.
plant = ActionDelay(gym.make("Pendulum-v1"), delay=3)
session = onnxruntime.InferenceSession("pendulum.onnx")
state = np.zeros((1, session.get_inputs()[-1].shape[1]), np.float32)  # zeros start an episode
observation, _ = plant.reset(seed=1001)
torques = []
for _ in range(200):
    action, state = session.run(None, {"observation": observation[None], "state": state})
    observation, *_ = plant.step(action[0])
    torques.append(action.item())

print(f"Final angle: {np.degrees(np.arctan2(observation[1], observation[0])):.1f} degrees from upright")
print(f"Fastest change: {np.abs(np.diff(torques)).max() / model.dt:.3f} N·m a second")
