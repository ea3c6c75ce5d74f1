"""IRL in rl-zoo3. The zoo patches Gymnasium when it is imported, so that waits until `register` is called."""

from importlib import import_module

from sb3_irl.zoo.algorithm import ZooIRL
from sb3_irl.zoo.config import with_our_config
from sb3_irl.zoo.search_space import convert, sample

__all__ = ["register"]


def register() -> None:
    """Make `--algo irl` known to the zoo, with its config and its search space. Calling it again does nothing."""
    from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER
    from rl_zoo3.utils import ALGOS

    ALGOS["irl"], HYPERPARAMS_SAMPLER["irl"], HYPERPARAMS_CONVERTER["irl"] = ZooIRL, sample, convert
    # When that module is itself importing `custom_envs`, its class is not defined yet.
    manager = getattr(import_module("rl_zoo3.exp_manager"), "ExperimentManager", None)
    if manager and not hasattr(manager.read_hyperparameters, "__wrapped__"):
        manager.read_hyperparameters = with_our_config(manager.read_hyperparameters)
