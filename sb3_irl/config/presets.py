"""The presets. Each is a row of values in place of the declared defaults, and an explicit argument overrides it."""

from typing import Any

from sb3_irl.config.options import STANDARD_DT

PAPER: dict[str, Any] = {
    "gamma": lambda options: 0.6**options.dt,
    "reference_dt": lambda options: max(options.dt, STANDARD_DT),
    "learning_rate": 3e-3,
    "tau": 1.0,
    "target_update_interval": "rollout",
    "train_freq": (1, "episode"),
    "update_ratio": 0.5,
    "policy_delay": 1,
    "collocation_ratio": 0.25,
    "n_steps": 1,
    "batch_size": 96,
    "target_entropy": lambda options: -0.75 - 0.25 * options.task.n_actions,
    "smoothness": 0.5,
    "warmup_std": 1.0,
    "noise_correlation": 0.0,
    "increment": "euler",
    "timing": "previous",
    "diffusion": "full",
    "terms": {
        "td": 1,
        "kolmogorov": 0.1,
        "likelihood": 1,
        "prediction": 1,
        "state_lipschitz": 0.01,
        "score": 0.1,
        "generator": 1,
        "action_lipschitz": 0.01,
        "range": 1,
        "temperature": 1,
    },
}
PRESETS = {"default": {}, "paper": PAPER}

#: Each preset's `policy_kwargs`. An activation is named as in `torch.nn`.
NETWORKS: dict[str, dict[str, Any]] = {
    "default": {
        "net_arch": [128, 128],
        "adaptive": True,
        "activation_fn": "GELU",
        "critic_activation_fn": "ReLU",
        "n_critics": None,
        "n_bins": 51,
        "layer_norm": False,
        "batch_norm": True,
    },
    "paper": {
        "net_arch": [64, 64],
        "adaptive": False,
        "activation_fn": "Sigmoid",
        "critic_activation_fn": "Sigmoid",
        "n_critics": 1,
        "n_bins": 0,
        "layer_norm": False,
        "batch_norm": False,
    },
}
#: A task is small with at most this many observations and actions together. Its APG and ESE, which ship, are narrower.
SMALL_TASK, SMALL_NET_ARCH = 7, {"pi": [64, 64], "qf": [128, 128], "ese": [64, 64]}
#: Batch normalisation suits a body with many joints, and a policy that keeps to a guide's few states. It leaves a small task's
#: swing-up spinning past the top.
SEARCHING_NORMS = {"layer_norm": True, "batch_norm": False}
