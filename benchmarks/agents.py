"""The contestants: each is a zoo config or an algorithm's defaults, plus stated changes."""

from dataclasses import dataclass, field, replace
from importlib.resources import files
from typing import Any

import gymnasium as gym
import yaml

from benchmarks.tasks import Task, Wrappers

#: The zoo's warm-ups outlast these races, so they are cut to this many steps.
LONGEST_WARMUP = 1_000


@dataclass(frozen=True)
class Agent:
    """An algorithm with its settings.

    :param algo: the class, as `module.Name`
    :param config: the package and the zoo config in it; None for the constructor's defaults
    :param changes: settings that replace the config's
    :param wrappers: the agent's own wrappers, as a zoo config spells them
    :param penalised: whether it trains with the task's penalty
    """

    algo: str
    config: tuple[str, str] | None
    changes: dict[str, Any] = field(default_factory=dict)
    wrappers: Wrappers = ()
    penalised: bool = False

    def settings(self, task: Task) -> dict[str, Any]:
        """The zoo entry with which this agent trains on `task`."""
        settings, wrappers = {"policy": "MlpPolicy"}, self.wrappers
        if self.config:
            package, name = self.config
            entries = yaml.safe_load((files(package) / "hyperparams" / f"{name}.yml").read_text(encoding="utf-8"))
            settings = entries.get(task.env_id) or entries.get("default") or entries["Pendulum-v1"]
        entry: dict[str, Any] = {**settings}
        if self.algo == IRL:
            entry |= task.irl
        elif self.algo == PI:
            entry |= task.pi
        else:
            entry |= task.peers
        if self.algo != IRL and entry.get("learning_starts", 0) > LONGEST_WARMUP:
            entry["learning_starts"] = LONGEST_WARMUP
        if self.algo in CONTINUOUS_ONLY and isinstance(task.make().action_space, gym.spaces.Discrete):
            wrappers = ("benchmarks.wrappers.SignAction", *wrappers)
        if task.speedup != 1:
            entry["gamma"] = entry.get("gamma", 0.99) ** (1 / task.speedup)
        entry["env_wrapper"] = [*task.wrappers, "benchmarks.wrappers.Probe", *wrappers]
        return entry | self.changes


def peer(algo: str, wrappers: Wrappers = (), **changes: Any) -> Agent:
    """A peer with the zoo's tuned settings."""
    return Agent(algo, ("rl_zoo3", algo.split(".")[-1].lower()), changes, wrappers)


def history(**options: float) -> Wrappers:
    return ({"benchmarks.wrappers.ActionHistory": options},)


def bare(**changes: Any) -> Agent:
    """`IRL("MlpPolicy", env)`, with no zoo entry."""
    return Agent(IRL, None, changes)


def matched(wrappers: Wrappers = (), **changes: Any) -> Agent:
    """SB3's SAC with what IRL uses on Hopper: its widths, rates, batch, n-step targets, warm-up and normalisation."""
    settings = {"learning_rate": 1e-3, "tau": 0.02, "batch_size": 96, "n_steps": 3, "learning_starts": 750, "normalize": True}
    return Agent(SAC, None, settings | {"policy_kwargs": {"net_arch": [128, 128]}} | changes, wrappers)


IRL, SAC, PI = "sb3_irl.IRL", "stable_baselines3.SAC", "benchmarks.classical.PI"
FLAT = "gymnasium.wrappers.FlattenObservation"
STACKED: Wrappers = FLAT, *history(), {"gymnasium.wrappers.FrameStackObservation": {"stack_size": 4}}, FLAT
CONTINUOUS_ONLY = {SAC, "stable_baselines3.DDPG", "stable_baselines3.TD3", "sb3_contrib.TQC", "sb3_contrib.CrossQ"}
CONTINUOUS_ONLY |= {"sbx.SAC", "sbx.DDPG", "benchmarks.rival.CategoricalSAC"}
IDLE, RIVAL = "idle", "sac-categorical"

AGENTS = {
    IDLE: Agent("benchmarks.idle.Idle", None),
    "irl": bare(),
    "irl-glitches": Agent(IRL, None, wrappers=("benchmarks.wrappers.Glitches",)),
    "irl-observer": bare(observer=True),
    "irl-unconstrained": bare(constraints=None),
    "pi": Agent(PI, None),
    "sac-stacked": matched(STACKED),
    "sac-fined": replace(matched(), penalised=True),
    "recurrent-ppo": Agent("sb3_contrib.RecurrentPPO", None, {"policy": "MlpLstmPolicy", "normalize": True}, (FLAT,)),
    "irl-paper": bare(preset="paper"),
    RIVAL: Agent("benchmarks.rival.CategoricalSAC", None),
    "ddpg": peer("stable_baselines3.DDPG"),
    "a2c": peer("stable_baselines3.A2C"),
    "ppo": peer("stable_baselines3.PPO"),
    "trpo": peer("sb3_contrib.TRPO"),
    "sac": peer(SAC),
    "td3": peer("stable_baselines3.TD3"),
    "tqc": peer("sb3_contrib.TQC"),
    "crossq": peer("sb3_contrib.CrossQ"),
    "sbx-sac": peer("sbx.SAC"),
    "sbx-ddpg": peer("sbx.DDPG"),
    "sac-limited": peer(SAC, history(max_rate=7)),
    "sac-history": peer(SAC, history(length=4)),
    "irl-smoothness-0": bare(smoothness=0),
    "irl-smoothness-5": bare(smoothness=5),
    "irl-no-increments": bare(policy="benchmarks.ablations.StatelessPolicy"),
    # Without collocation the ESE is never trusted either.
    "irl-no-collocation": bare(terms={"collocation": 0}),
    "irl-no-trust": Agent("benchmarks.ablations.Doubting", None),
    "irl-no-toll": Agent("benchmarks.ablations.Untolled", None),
    # A warm-up of a given length never comes back. This is the default length for one action.
    "irl-no-search": bare(learning_starts=100),
    "sac-fair": matched(),
    "sac-gsde": matched(use_sde=True, train_freq=8, gradient_steps=8),
    "sac-filter": matched(({"rl_zoo3.wrappers.ActionSmoothingWrapper": {"smoothing_coef": 0.7}},)),
    "sac-penalty": matched(history(penalty=5)),
}
#: The defaults less one part: on any task; where the ESE comes to be trusted; where it finds no state better than another.
CORE, TRUST, SEARCH = ("irl-no-increments", "irl-no-collocation"), ("irl-no-trust", "irl-no-toll"), "irl-no-search"
ABLATIONS = *CORE, *TRUST, SEARCH, "irl-smoothness-0"
#: By rising smoothness. The default lies between the two.
SWEEP = "irl-smoothness-0", "irl-smoothness-5"
RIVALS = "sac-fair", "sac-gsde", "sac-filter", "sac-penalty"
