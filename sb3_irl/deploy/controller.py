"""A trained policy at any rate, under a delay and a rate limit."""

import os
from contextlib import suppress
from typing import Any, Self

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import nn

from sb3_irl.config.checks import Rate
from sb3_irl.deploy.onnx import OPSET, export
from sb3_irl.deploy.spec import Spec
from sb3_irl.deploy.step import Step
from sb3_irl.files import atomic_file, require_readable
from sb3_irl.units.sensor import Observation

FORMAT, FORMAT_VERSION = "sb3-irl controller", 1


class Controller:
    """Raw observations in, actions in the environment's units out. Made by `IRL.controller`, or by `load`.

    It works on its own copy of the networks, on the CPU.
    """

    def __init__(self, spec: Spec, step: Step) -> None:
        self._spec, self._step = spec, step.requires_grad_(False).eval()
        self.reset()

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("dt", "delay", "max_rate"):
            raise AttributeError(f"A controller's {name} is fixed. Make another, with model.controller({name}={value!r}).")
        super().__setattr__(name, value)

    @property
    def dt(self) -> float:
        return self._spec.plant.dt

    @property
    def delay(self) -> int:
        return self._spec.plant.delay

    @property
    def max_rate(self) -> Rate | None:
        return self._spec.plant.max_rate

    @property
    def state(self) -> np.ndarray:
        """The present state, (B, size), as the ONNX file takes it."""
        return self._memory.numpy().copy()

    def reset(self, action: Any = None) -> None:
        """Start an episode from the actuator's present position; None is the action nearest to zero."""
        law = self._step.law
        self._memory = law.memory_at(law.rest[None] if action is None else self._step.actuator.latent("action", action))
        self._fresh = True

    def __call__(self, observation: Observation) -> np.ndarray:
        """The next action, for one observation or a batch. A refused observation leaves the state as it was."""
        step, memory = self._step, self._memory
        reading, batched = step.encoder.sensor.read(observation)
        if (n_envs := reading[0].shape[0]) != memory.shape[0]:
            if not self._fresh or len(memory) > 1:
                raise ValueError(
                    f"The controller runs {len(memory)} plants and got {n_envs} observations. Call reset() first."
                )
            memory = memory.repeat(n_envs, 1)
        with step.encoder.without_gradients():
            latent, memory = step.forward(reading, memory)
            action = step.actuator.command(latent)
        vars(self).update(_memory=memory, _fresh=False)
        return action if batched else action.squeeze(0)

    def export_onnx(self, path: str | os.PathLike[str], opset: int = OPSET) -> None:
        """Write one self-contained file: observation, state -> action, next_state, with the batch first.

        An all-zero state starts an episode. A `Dict` observation has an input `observation.KEY` for each key.
        """
        content = export(self._spec, self._step, opset)
        with atomic_file(path) as file:
            file.write(content)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the spec and the weights as one safetensors file. The present state is not part of it."""
        twin = None
        with suppress(AttributeError, TypeError):
            twin = _build(self._spec)
        if twin is None or _outline(twin) != _outline(self._step):
            raise ValueError(
                "This controller holds code of your own (a feature extractor, an activation or a network), "
                "which a file without pickle cannot. Use export_onnx."
            )
        header = {"format": FORMAT, "version": str(FORMAT_VERSION), "spec": self._spec.to_json()}
        weights = {name: tensor.contiguous() for name, tensor in self._step.state_dict().items()}
        with atomic_file(path) as file:
            file.write(safetensors.torch.save(weights, header))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Open what `save` wrote. The file holds no code, and none is run."""
        refusal = f"{path} is not a whole controller file, as controller.save writes it"
        with open(path, "rb"):  # for the usual errors of a missing file or a folder
            try:
                with safetensors.safe_open(path, "pt") as file:
                    header, weights = file.metadata() or {}, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            except safetensors.SafetensorError as error:
                raise ValueError(f"{refusal}: {error}") from error
        if header.get("format") != FORMAT or not header.get("version", "").isdigit():
            raise ValueError(f"{refusal}: it holds other tensors")
        require_readable("controller", int(header["version"]), FORMAT_VERSION)
        try:
            spec = Spec.from_json(header["spec"])
            step = _build(spec)
            step.load_state_dict(weights)
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise ValueError(f"{refusal}: {error}") from error
        return cls(spec, step)


def _build(spec: Spec) -> Step:
    with torch.random.fork_rng([]):  # the first weights must not shift a seeded run
        return spec.build()


def _outline(module: nn.Module) -> list[tuple[type, str]]:
    return [(type(each), each.extra_repr()) for each in module.modules()]
