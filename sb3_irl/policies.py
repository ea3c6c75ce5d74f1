"""The policy: it holds the three networks, and its `predict` has state."""

from collections.abc import Callable
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor, NatureCNN
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import Tensor, nn

from sb3_irl.actuator import Actuator
from sb3_irl.checks import refuse_unknown, require_finite, whole
from sb3_irl.core.action_generator import ActionGenerator, EulerGenerator, LimitedGenerator
from sb3_irl.core.control import ControlLaw, Override
from sb3_irl.core.mlp import Architecture
from sb3_irl.core.networks import Networks
from sb3_irl.core.state_estimator import StateEstimator
from sb3_irl.core.value_estimator import ValueEstimator
from sb3_irl.encoder import Encoder
from sb3_irl.persistence import atomic_file
from sb3_irl.presets import DEFAULT, STANDARD_DT

Observation = np.ndarray | dict[str, np.ndarray]

#: A full diffusion matrix costs the square of its size in network outputs, and the cube in time.
LARGEST_FULL_DIFFUSION = 64
#: A learned feature extractor trains at this share of the learning rate.
EXTRACTOR_RATE = 0.1
WEIGHT_DECAY = 0.01
FORECAST_PATHS = 64
#: Arguments of SAC's policy that do nothing without gSDE, or (the last) that IRL answers by always sharing.
IGNORED = ("log_std_init", "use_expln", "clip_mean", "use_sde", "share_features_extractor")
NETWORK = DEFAULT["policy_kwargs"]


def _hidden_sizes(net_arch: Any) -> list[list[int]]:
    """The hidden layers of the APG, the VE and the ESE."""
    if not isinstance(net_arch, dict):
        net_arch = {"pi": net_arch, "qf": net_arch}
    sizes = [net_arch.get("pi"), net_arch.get("qf"), net_arch.get("ese", net_arch.get("qf"))]
    if set(net_arch) - {"pi", "qf", "ese"} or not all(isinstance(layers, list | tuple) for layers in sizes):
        raise ValueError(f"net_arch must be a list, or a dict of lists under 'pi', 'qf' and perhaps 'ese'; got {net_arch!r}")
    return [[whole("Each width in net_arch", width, 1) for width in layers] for layers in sizes]


class IRLPolicy(BasePolicy):
    """The action SDE (`actor`), the dynamics SDE (`estimator`) and the Q networks (`critic`).

    The arguments up to `n_critics` are SAC's, and `net_arch` also takes the key "ese". `layer_norm` is the
    critic's. `IRL` fills in those from `dt` on, from its own arguments of the same names.
    """

    default_extractor: type[BaseFeaturesExtractor] = FlattenExtractor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        net_arch: list[int] | dict[str, list[int]] | None = None,
        activation_fn: type[nn.Module] = NETWORK["activation_fn"],
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        normalize_images: bool = True,
        optimizer_class: type[torch.optim.Optimizer] = torch.optim.AdamW,
        optimizer_kwargs: dict[str, Any] | None = None,
        n_critics: int = NETWORK["n_critics"],
        layer_norm: bool = NETWORK["layer_norm"],
        dt: float = STANDARD_DT,
        reference_dt: float = STANDARD_DT,
        max_rate: Any = None,
        delay: int = 0,
        increment: str = DEFAULT["increment"],
        timing: str = DEFAULT["timing"],
        diffusion: str = DEFAULT["diffusion"],
        **ignored: Any,
    ) -> None:
        net_arch = NETWORK["net_arch"] if net_arch is None else net_arch
        arguments = {name: value for name, value in locals().items() if name not in ("self", "ignored", "__class__")}
        refuse_unknown("policy_kwargs", ignored, [*arguments, *IGNORED])
        if not callable(activation_fn):
            raise ValueError(f"activation_fn must be a class such as torch.nn.ReLU; got {activation_fn!r}")
        super().__init__(
            observation_space,
            action_space,
            features_extractor_class or self.default_extractor,
            features_extractor_kwargs,
            normalize_images=normalize_images,
            optimizer_class=optimizer_class,
            optimizer_kwargs=optimizer_kwargs,
            squash_output=True,
        )
        self._arguments = arguments | {"lr_schedule": self._dummy_schedule}
        self.net_arch, self.activation_fn = net_arch, activation_fn
        self.dt, self.reference_dt, self.max_rate = dt, reference_dt, max_rate
        self.features_extractor = self.make_features_extractor()
        self.encoder = Encoder(observation_space, self.features_extractor, normalize_images)
        self.actuator = Actuator(action_space)
        n, m, h, full = self.encoder.size, self.actuator.size, dt / reference_dt, diffusion == "full"
        if full and max(n, m) > LARGEST_FULL_DIFFUSION:
            raise ValueError(
                f"diffusion='full' is limited to {LARGEST_FULL_DIFFUSION} features and as many actions; "
                f"got {n} and {m}. Pass diffusion='diagonal'."
            )
        reach = self.actuator.reach(max_rate, dt)
        self.law = ControlLaw(h, delay, timing == "previous", self.actuator.rest(), reach)
        make_actor: Callable[..., ActionGenerator] = EulerGenerator if increment == "euler" else ActionGenerator
        if reach is not None:
            make_actor = partial(LimitedGenerator, reach=reach, h=h)
        pi, qf, ese = _hidden_sizes(net_arch)
        self.networks = Networks(
            make_actor(n, m, Architecture(pi, activation_fn), full),
            StateEstimator(n, m, Architecture(ese, activation_fn), h, full),
            ValueEstimator(n, m, Architecture(qf, activation_fn, layer_norm), whole("n_critics", n_critics, 1)),
        )
        self.optimizer = self._make_optimizer(lr_schedule(1))
        self._memory: Tensor | None = None

    def _make_optimizer(self, learning_rate: float) -> torch.optim.Optimizer:
        options: dict[str, Any] = {"lr": learning_rate}
        if self.optimizer_class is torch.optim.AdamW:
            options |= {"weight_decay": WEIGHT_DECAY, "fused": True}
        groups = [
            {"params": [parameter for parameter in module.parameters() if parameter.requires_grad], "share": share}
            for module, share in ((self.networks, 1.0), (self.features_extractor, EXTRACTOR_RATE))
        ]
        return self.optimizer_class([group for group in groups if group["params"]], **options | self.optimizer_kwargs)

    @property
    def actor(self) -> ActionGenerator:
        return self.networks.actor

    @property
    def estimator(self) -> StateEstimator:
        return self.networks.estimator

    @property
    def critic(self) -> ValueEstimator:
        return self.networks.critic

    def forward(
        self, observation: PyTorchObs, memory: Tensor, noise: Tensor | None = None, override: Override | None = None
    ) -> tuple[Tensor, Tensor]:
        """One control step: the latent action and the next memory. Without noise, the averaged actor acts."""
        networks = self.networks
        actor = networks.actor_average if noise is None else networks.actor
        return self.law.forward(actor, networks.estimator, self.encoder.forward(observation), memory, noise, override)

    def predict(
        self,
        observation: Observation,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """The next action, and the state to pass to the next call.

        With a `state` this is a pure function of its arguments. With None it continues from the policy's memory
        of its last such call. Either way, rows marked in `episode_start` start afresh.
        """
        batch, n_envs, vectorized = self.read(observation)
        with torch.inference_mode():
            memory = self._recall(state, episode_start, n_envs)
            noise = None if deterministic else torch.randn(n_envs, self.actuator.size, device=memory.device)
            latent, memory = self.forward(batch, memory, noise)
            action = self.actuator.command(latent)
        self.__dict__["_memory"] = memory if state is None else None  # nn.Module's own setter is slow
        return action if vectorized else action.squeeze(0), (memory.numpy(force=True).copy(),)

    def forget(self) -> None:
        """Drop the memory that `predict` continues from."""
        self._memory = None

    def read(self, observation: Any) -> tuple[PyTorchObs, int, bool]:
        """A checked batch of observations, its length, and whether it came as a batch."""
        if self.training:
            self.set_training_mode(False)
        if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
            raise ValueError(
                "You have passed a tuple to the predict() function: Gymnasium's env.reset() returns (obs, info). "
                "Pass obs alone."
            )
        batch, vectorized = self.obs_to_tensor(observation)
        if isinstance(batch, dict):
            require_finite("observation", {key: part.numpy(force=True) for key, part in batch.items()})
            return batch, len(next(iter(batch.values()))), vectorized
        require_finite("observation", batch.numpy(force=True))
        return batch, batch.shape[0], vectorized

    def _recall(self, state: Any, episode_start: Any, n_envs: int) -> Tensor:
        shape, memory = (n_envs, self.law.memory_size), self._memory
        if state is not None:
            shapes = [np.shape(part) for part in state] if isinstance(state, tuple | list) else np.shape(state)
            if shapes != [shape] or not np.isfinite(state[0]).all():
                raise ValueError(
                    f"state must be what predict returned: a tuple of one finite array of shape {shape}; "
                    f"got {state!r}, of shape {shapes}"
                )
            memory = torch.tensor(state[0], dtype=torch.float32, device=self.device)
        elif memory is None or memory.shape != shape:
            memory = torch.zeros(shape, device=self.device)
        if episode_start is None:
            return memory
        starts = np.array(episode_start, bool).reshape(-1, 1)
        if len(starts) not in (1, n_envs):
            raise ValueError(f"episode_start must have one flag for each of {n_envs} environments; got {episode_start!r}")
        return memory.masked_fill(torch.as_tensor(starts, device=self.device), 0) if starts.any() else memory

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> Tensor:
        """The latent action that an episode would start with."""
        n_envs = len(next(iter(observation.values())) if isinstance(observation, dict) else observation)
        noise = None if deterministic else torch.randn(n_envs, self.actuator.size, device=self.device)
        return self.forward(observation, torch.zeros(n_envs, self.law.memory_size, device=self.device), noise)[0]

    def forecast(self, observation: Observation, actions: Any) -> tuple[np.ndarray, np.ndarray]:
        """See `IRL.forecast`."""
        batch, n_envs, vectorized = self.read(observation)
        plan = self.actuator.latent("actions", actions)
        if not len(plan) or len(plan) % n_envs or (vectorized and n_envs > 1 and len(actions) != n_envs):
            raise ValueError(f"actions must hold a plan for each of {n_envs} observations; got shape {np.shape(actions)}")
        plan = plan.view(n_envs, -1, self.actuator.size).transpose(0, 1)
        noise = torch.randn(len(plan), FORECAST_PATHS, self.encoder.size + 1, generator=torch.Generator().manual_seed(0))
        with torch.inference_mode():
            paths = self.encoder.restore(*self.estimator.forecast(self.encoder(batch), plan, noise.to(self.device)))
        shape = (self.observation_space.shape or ()) if self.encoder.is_plain else (-1,)
        mean, std = (path.transpose(0, 1).reshape(n_envs, len(plan), *shape).numpy(force=True) for path in paths)
        return (mean, std) if vectorized else (mean[0], std[0])

    @property
    def device(self) -> torch.device:
        return self.law.rest.device

    def set_training_mode(self, mode: bool) -> None:
        """Only a feature extractor can have layers that care, and visiting the rest would slow every step."""
        if mode != self.training:
            self.training = mode
            self.features_extractor.train(mode)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return self._arguments

    def save(self, path: str | PathLike[str]) -> None:
        with atomic_file(path) as file:
            super().save(file)  # type: ignore[arg-type]


class CnnPolicy(IRLPolicy):
    """For images."""

    default_extractor = NatureCNN


class MultiInputPolicy(IRLPolicy):
    """For `Dict` observations."""

    default_extractor = CombinedExtractor


MlpPolicy = IRLPolicy
