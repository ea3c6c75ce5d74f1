"""A learner with no model and no environment. It prints its action for logs of one-step episodes whose best is 0.5."""

import numpy as np
import torch

from sb3_irl.config.config import Config
from sb3_irl.config.options import Task
from sb3_irl.core.actor import ActionGenerator
from sb3_irl.core.control import ControlLaw
from sb3_irl.core.critic import ValueEstimator
from sb3_irl.core.dynamics import StateEstimator
from sb3_irl.core.mlp import Architecture
from sb3_irl.core.networks import Networks
from sb3_irl.core.senses import Senses
from sb3_irl.learning.learner import Learner, Progress
from sb3_irl.learning.windows import Windows
from sb3_irl.units.encoder import Encoder
from sb3_irl.units.sensor import Field

random = np.random.default_rng(0)


class Logs:
    def __len__(self):
        return 1_000

    def sample(self, size, n_steps, gamma, recent=False):
        action, states, ones = random.uniform(-1, 1, (1, size, 1)), random.normal(size=(size, 1)), np.ones((1, size))
        return Windows(
            lambda steps: states, action, -((action[..., 0] - 0.5) ** 2), gamma * ones, ones, ones > 0, *ones, *ones
        )

    def latest(self, size):
        return None


torch.manual_seed(0)
shape = 1, 1, Architecture([32])
networks = Networks(ActionGenerator(*shape), StateEstimator(*shape, 1.0), ValueEstimator(*shape))
encoder, law = (
    Encoder([Field(None, (1,), "float32")], [False]),
    ControlLaw(Senses(1.0, 0, 0, False, False), torch.zeros(1), None, (1, 1)),
)
learner = Learner(encoder, networks, law, torch.optim.Adam(each for each in networks.parameters() if each.requires_grad))
learner.train(Config.of(Task(n_actions=1), smoothness=0), Logs(), 600, Progress(experience=1_000))
print(networks.actor_average.step(torch.zeros(1, 1), torch.zeros(1, 1), 1.0).item())
