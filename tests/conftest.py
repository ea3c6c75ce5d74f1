import os

import pytest
import torch

from sb3_irl import IRL

# Tests share the cores, and none has a screen. Child processes inherit these.
os.environ.update(OMP_NUM_THREADS="1", MPLBACKEND="Agg", SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy")
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def pendulum():
    """A solved Pendulum, from the bare defaults. Tests must not train it further."""
    return IRL("MlpPolicy", "Pendulum-v1", seed=0).learn(1_500)
