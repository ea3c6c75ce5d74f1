"""The policy: it holds the three networks, and its `predict` has state."""

from copy import deepcopy, replace
from os import PathLike
from typing import Any, NoReturn, Self, override

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor, NatureCNN
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from stable_baselines3.common.utils import get_device
from torch import Tensor, nn

from sb3_irl.adapters.columns import Columns, oldest_age
from sb3_irl.adapters.migration import migrate_networks, migrate_weights
from sb3_irl.adapters.spaces import actions_of, fields_of, learned_features, portable
from sb3_irl.config.checks import Rate, box, pairs, refuse_unknown, whole
from sb3_irl.config.options import DECLARATIONS, STANDARD_DT, Options
from sb3_irl.config.presets import NETWORKS, SEARCHING_NORMS, SMALL_NET_ARCH, SMALL_TASK
from sb3_irl.core.actor import NOT_A_FUNCTION, ActionGenerator
from sb3_irl.core.adam import BareAdamW
from sb3_irl.core.critic import CategoricalEstimator, ValueEstimator
from sb3_irl.core.dynamics import StateEstimator
from sb3_irl.core.mlp import MLP, Architecture
from sb3_irl.core.networks import Networks
from sb3_irl.deploy import Controller
from sb3_irl.deploy.layers import Branches
from sb3_irl.deploy.spec import Design, Plant, Spec
from sb3_irl.deploy.step import Stats, Step, place_fence
from sb3_irl.files import atomic_file
from sb3_irl.units.actuator import Actuator
from sb3_irl.units.encoder import Encoder
from sb3_irl.units.sensor import Observation, Reading

#: The options that `IRL` hands to its policy.
FROM_MODEL = (
    "dt",
    "reference_dt",
    "max_rate",
    "delay",
    "increment",
    "timing",
    "diffusion",
    "observer",
    "track",
    "constraints",
)
#: A learned feature extractor trains at this share of the learning rate.
EXTRACTOR_RATE = 0.1
#: Noisy readings say little of what an action does, so an observer's weights decay faster, or they would follow the noise.
WEIGHT_DECAY, OBSERVER_DECAY = 0.01, 0.06
FORECAST_PATHS = 64
#: Arguments of SAC's policy that do nothing without gSDE, or (the last) that IRL answers by always sharing.
IGNORED = ("log_std_init", "use_expln", "clip_mean", "use_sde", "share_features_extractor")
ACTIVATIONS = "activation_fn", "critic_activation_fn"
NETWORK = NETWORKS["default"]
ACTIVATION = getattr(nn, NETWORK["activation_fn"])


def network_options(options: Options, given: Any, size: int) -> dict[str, Any]:
    """`policy_kwargs`, merged into the preset's for a task with `size` observations and actions."""
    if not isinstance(given, dict):
        raise ValueError(f"policy_kwargs must be a dict; got {given!r}")
    for name in given.keys() & FROM_MODEL:
        raise ValueError(f"{name}={given[name]!r} does not belong in policy_kwargs: pass it to IRL itself")
    row = NETWORKS[options.preset]
    if options.preset == "default" and size <= SMALL_TASK:
        row = row | {"net_arch": SMALL_NET_ARCH} | ({} if options.guide else SEARCHING_NORMS)
    activations = {name: given.get("activation_fn") or getattr(nn, row[name]) for name in ACTIVATIONS}
    return deepcopy(row) | activations | given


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
    critic's, `batch_norm` the actor's and the critic's, and `n_bins=0` makes the critic scalar. With `adaptive`, the
    forecast under a delay is fitted to its recent errors.
    `IRL` fills in those from `dt` on, from its own arguments of the same names.
    """

    default_extractor: type[BaseFeaturesExtractor] = FlattenExtractor
    #: The transitions and updates behind these weights, and whether `VecNormalize` scaled their observations.
    history: Tensor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        net_arch: list[int] | dict[str, list[int]] | None = None,
        activation_fn: type[nn.Module] = ACTIVATION,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        normalize_images: bool = True,
        optimizer_class: type[torch.optim.Optimizer] = torch.optim.AdamW,
        optimizer_kwargs: dict[str, Any] | None = None,
        n_critics: int | None = NETWORK["n_critics"],
        critic_activation_fn: type[nn.Module] | None = None,
        layer_norm: bool = NETWORK["layer_norm"],
        batch_norm: bool = NETWORK["batch_norm"],
        n_bins: int = NETWORK["n_bins"],
        adaptive: bool = NETWORK["adaptive"],
        dt: float = STANDARD_DT,
        reference_dt: float = STANDARD_DT,
        max_rate: Rate | None = None,
        delay: int = 0,
        increment: str = DECLARATIONS["increment"].default,
        timing: str = DECLARATIONS["timing"].default,
        diffusion: str = DECLARATIONS["diffusion"].default,
        observer: bool = False,
        track: Any = None,
        constraints: Any = None,
        **ignored: Any,
    ) -> None:
        net_arch = NETWORK["net_arch"] if net_arch is None else net_arch
        arguments = {name: value for name, value in locals().items() if name not in ("self", "ignored", "__class__")}
        refuse_unknown("policy_kwargs", ignored, [*arguments, *IGNORED])
        critic_activation_fn = critic_activation_fn or activation_fn
        for name, activation in zip(ACTIVATIONS, (activation_fn, critic_activation_fn), strict=True):
            if not callable(activation):
                raise ValueError(f"{name} must be a class such as torch.nn.ReLU; got {activation!r}")
        super().__init__(
            observation_space,
            action_space,
            features_extractor_class or self.default_extractor,
            dict(features_extractor_kwargs or {}),  # the base class adds to it
            normalize_images=normalize_images,
            optimizer_class=optimizer_class,
            optimizer_kwargs=optimizer_kwargs,
            squash_output=True,
        )
        self._arguments = arguments | {"lr_schedule": self._dummy_schedule}
        self.net_arch, self.activation_fn = net_arch, activation_fn
        self.features_extractor = self.make_features_extractor()
        self.actuator = actuator = Actuator(actions_of(action_space))
        design = Design(Plant(dt, max_rate, delay), reference_dt, increment, timing, diffusion, adaptive, observer)
        self.design, self.encoder = design, encoder = self._read_plant(
            design, pairs("track", track), box("constraints", constraints)
        )
        self.law = design.law(encoder, actuator, design.trained)
        pi, qf, ese = _hidden_sizes(net_arch)
        architecture = Architecture(qf, critic_activation_fn, layer_norm, batch_norm and not layer_norm)
        critic = design.n_inputs(encoder, actuator), actuator.size, architecture
        members = None if n_critics is None else whole("n_critics", n_critics, 1)
        self.networks = Networks(
            design.actor(encoder, actuator, Architecture(pi, activation_fn, batch_norm=batch_norm)),
            design.estimator(encoder, actuator, Architecture(ese, activation_fn)),
            CategoricalEstimator(*critic, members, whole("n_bins", n_bins, 21))
            if n_bins
            else ValueEstimator(*critic, members or 2),
        )
        self.optimizer = self._make_optimizer(lr_schedule(1))
        learning = self.actor, self.estimator, self.critic
        self._activations = [net.activation for part in learning for net in part.modules() if isinstance(net, MLP)]
        self.register_buffer("history", torch.zeros(3))
        self.register_load_state_dict_pre_hook(migrate_weights)
        self.register_load_state_dict_post_hook(place_fence)
        self._memory: Tensor | None = None
        #: Whether `predict` has been called since this was last cleared.
        self.consulted = False

    def __setattr__(self, name: str, value: Any) -> None:
        if name in FROM_MODEL:
            raise AttributeError(f"{name} is the model's option, and the policy's is fixed. Assign model.{name}.")
        super().__setattr__(name, value)

    def _read_plant(self, design: Design, track: Any, constraints: Any) -> tuple[Design, Encoder]:
        """`design` with the user's places in the observation as columns, and the encoder that gives those."""
        space, extractor = self.observation_space, self.features_extractor
        fields, learned = fields_of(space), learned_features(space, extractor)
        if learned is not None:
            for name in [
                name for name, on in {"observer": design.observer, "track": track, "constraints": constraints}.items() if on
            ]:
                raise ValueError(f"{name} works on the observation's own numbers, so it takes no images or feature extractor")
            return design, Encoder(fields, learned, extractor, self.normalize_images)
        max_age = oldest_age(space) if design.observer else None
        columns = Columns(fields, max_age is not None)
        design = replace(
            design,
            trained=design.trained.deployed(None, None, None, max_age),
            tracked=columns.tracked(track, self.actuator.size) if track else (),
            box=None if constraints is None else columns.box(constraints),
        )
        return design, Encoder(
            fields, [False] * columns.size, None, self.normalize_images, design.tracked, max_age is not None
        )

    def restate_step(self, dt: float, reference_dt: float) -> None:
        """Give the same step its true length in seconds."""
        self._arguments |= {"dt": dt, "reference_dt": reference_dt}
        self.design = replace(self.design, trained=replace(self.design.trained, dt=dt), reference_dt=reference_dt)

    def _make_optimizer(self, learning_rate: float) -> torch.optim.Optimizer:
        options: dict[str, Any] = {"lr": learning_rate}
        if self.optimizer_class is torch.optim.AdamW:
            options["weight_decay"] = WEIGHT_DECAY
            if not any(self.optimizer_kwargs.get(name) for name in ("foreach", "differentiable")):
                options["fused"] = True
        decayed = dict.fromkeys(self.estimator.parameters() if self.design.observer and "weight_decay" in options else ())
        groups: list[dict[str, Any]] = [
            {"params": [each for each in module.parameters() if each.requires_grad and each not in decayed], "share": share}
            for module, share in ((self.networks, 1.0), (self.features_extractor, EXTRACTOR_RATE))
        ]
        groups.append({"params": list(decayed), "weight_decay": self.optimizer_kwargs.get("weight_decay", OBSERVER_DECAY)})
        bare = "fused" in options and self.optimizer_kwargs.keys() <= {"betas", "eps", "weight_decay"}
        kind = BareAdamW if bare else self.optimizer_class
        return kind([group for group in groups if group["params"]], **options | self.optimizer_kwargs)

    @property
    def actor(self) -> ActionGenerator:
        return self.networks.actor

    @property
    def estimator(self) -> StateEstimator:
        return self.networks.estimator

    @property
    def critic(self) -> ValueEstimator:
        return self.networks.critic

    @override
    def forward(self, *args: object, **kwargs: object) -> NoReturn:
        """Stable-Baselines3's export recipes call this with an observation alone."""
        raise TypeError(NOT_A_FUNCTION)

    def _step(self, reading: Reading, memory: Tensor, deterministic: bool) -> tuple[Tensor, Tensor]:
        """One control step: the latent action and the next memory. Without noise, the averaged actor acts."""
        networks = self.networks
        actor = networks.actor_average if deterministic else networks.actor
        noise = None if deterministic else torch.randn(len(memory), self.actuator.size, device=memory.device)
        return self.law.forward(
            actor, networks.estimator, self.encoder.forward(reading), memory, self.encoder.age(reading), noise=noise
        )

    @override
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
        self.set_training_mode(False)
        reading, vectorized = self.encoder.sensor.read(observation)
        with self.encoder.without_gradients():
            latent, memory = self._step(reading, self._recall(state, episode_start, reading[0].shape[0]), deterministic)
            action = self.actuator.command(latent)
        vars(self).update(_memory=memory if state is None else None, consulted=True)  # nn.Module's own setter is slow
        return action if vectorized else action.squeeze(0), (memory.numpy(force=True).copy(),)

    def forget(self) -> None:
        """Drop the memory that `predict` continues from."""
        self._memory = None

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
        else:
            memory = memory.to(self.device)
        if episode_start is None:
            return memory
        starts = np.array(episode_start, bool).reshape(-1, 1)
        if len(starts) not in (1, n_envs):
            raise ValueError(f"episode_start must have one flag for each of {n_envs} environments; got {episode_start!r}")
        return memory.masked_fill(torch.as_tensor(starts, device=self.device), 0) if starts.any() else memory

    @override
    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> Tensor:
        """The latent action that an episode would start with."""
        reading = self.encoder.sensor.tensors(observation)
        return self._step(reading, torch.zeros(len(reading[0]), self.law.memory_size, device=self.device), deterministic)[0]

    def controller(self, plant: Plant, stats: Stats, channels_last: tuple[str, ...]) -> Controller:
        """A copy of what acts, for `plant`. See `Spec` for the other arguments."""
        networks = self.networks
        encoder, actuator = deepcopy(self.encoder).cpu(), deepcopy(self.actuator).cpu()
        actor = deepcopy(networks.actor_average).cpu()
        extractor = encoder.extractor = portable(encoder.extractor)
        spec = Spec(
            plant=plant,
            design=self.design,
            fields=encoder.sensor.fields,
            channels_last=channels_last,
            stats=stats,
            normalize_images=self.normalize_images,
            extractor=extractor.layers() if isinstance(extractor, Branches) else None,
            learned=tuple(encoder.learned[: encoder.n_own].tolist()),
            actions=actuator.actions,
            activation=type(actor.net.activation).__name__,
            actor_widths=actor.net.hidden,
            estimator_widths=networks.estimator.net.hidden,
        )
        law = self.design.law(encoder, actuator, plant)
        return Controller(spec, Step(stats, encoder, actor, deepcopy(networks.estimator).cpu(), law, actuator))

    def forecast(self, observation: Observation, actions: Any) -> tuple[np.ndarray, np.ndarray]:
        """See `IRL.forecast`."""
        self.set_training_mode(False)
        reading, vectorized = self.encoder.sensor.read(observation)
        n_envs, plan = len(reading[0]), self.actuator.latent("actions", actions)
        if not len(plan) or len(plan) % n_envs or (vectorized and n_envs > 1 and len(actions) != n_envs):
            raise ValueError(f"actions must hold a plan for each of {n_envs} observations; got shape {np.shape(actions)}")
        plan = plan.view(n_envs, -1, self.actuator.size).transpose(0, 1)
        noise = torch.randn(len(plan), FORECAST_PATHS, self.estimator.n_states + 1, generator=torch.Generator().manual_seed(0))
        with self.encoder.without_gradients():
            state = self.estimator.start(self.encoder(reading))
            paths = self.encoder.restore(*self.estimator.forecast(state, plan, noise.to(self.device)))
        shape = (self.observation_space.shape or ()) if self.encoder.is_plain else (-1,)
        mean, std = (path.transpose(0, 1).reshape(n_envs, len(plan), *shape).numpy() for path in paths)
        return (mean, std) if vectorized else (mean[0], std[0])

    @property
    def device(self) -> torch.device:
        return self.law.rest.device

    @override
    def set_training_mode(self, mode: bool) -> None:
        """Only an extractor or an activation can care, and visiting the rest would slow every step."""
        if mode != self.training:
            self.training = mode
            self.features_extractor.train(mode)
            for activation in self._activations:
                vars(activation)["training"] = mode

    @override
    def _get_constructor_parameters(self) -> dict[str, Any]:
        return self._arguments

    @override
    @classmethod
    def load(cls, path: str | PathLike[str], device: torch.device | str = "auto") -> Self:
        saved = torch.load(path, map_location=get_device(device), weights_only=False)
        policy = cls(**migrate_networks(saved["data"]))
        policy.load_state_dict(saved["state_dict"])
        return policy.to(get_device(device))

    @override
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
