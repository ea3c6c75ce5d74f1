"""What `-optimize` searches."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from optuna import Trial


def sample(trial: Trial, n_actions: int, n_envs: int, additional_args: dict[str, Any]) -> dict[str, Any]:
    """Leaves out `smoothness`, which return alone would push to zero, and `policy_kwargs`, to keep the config's."""
    trial.suggest_float("one_minus_gamma", 0.002, 0.05, log=True)
    trial.suggest_float("learning_rate", 3e-4, 5e-3, log=True)
    trial.suggest_float("tau", 0.005, 0.1, log=True)
    trial.suggest_categorical("batch_size", [64, 128, 256])
    trial.suggest_int("n_steps", 1, 5)
    trial.suggest_float("collocation_ratio", 0.125, 2, log=True)
    size = max(n_actions, 1)  # the zoo counts no actions in a Discrete space
    trial.suggest_float("target_entropy", -2 * size, 0.25 * size)
    return convert(trial.params)


def convert(sampled_params: dict[str, Any]) -> dict[str, Any]:
    """From a trial's parameters to `IRL`'s arguments."""
    arguments = dict(sampled_params)
    arguments["gamma"] = 1 - arguments.pop("one_minus_gamma")
    return arguments
