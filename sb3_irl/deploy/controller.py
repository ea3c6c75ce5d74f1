"""A trained policy at any rate, under a delay and a rate limit."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from sb3_irl.config.checks import Rate
from sb3_irl.deploy import c
from sb3_irl.deploy.onnx import OPSET, export
from sb3_irl.deploy.spec import Spec
from sb3_irl.deploy.step import Step
from sb3_irl.files import atomic_file, require_readable
from sb3_irl.units.sensor import AGE, Observation, Reading

FORMAT, FORMAT_VERSION = "sb3-irl controller", 2


class Controller:
    """Raw observations in, actions in the environment's units out. Made by `IRL.controller`, or by `load`.

    It works on its own copy of the networks, on the CPU.
    """

    def __init__(self, spec: Spec, step: Step) -> None:
        self._spec, self._step = spec, step.requires_grad_(False).eval()
        self.reset()

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("dt", "delay", "max_rate", "max_age"):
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
    def max_age(self) -> int:
        return self._spec.plant.max_age

    @property
    def state(self) -> np.ndarray:
        """The present state, (B, size), as the ONNX file takes it."""
        return self._memory.numpy().copy()

    def reset(self, action: Any = None) -> None:
        """Start an episode from the actuator's present position; None is the action nearest to zero."""
        law = self._step.law
        self._memory = law.memory_at(law.rest[None] if action is None else self._step.actuator.latent("action", action))
        self._fresh, self._batched = True, False

    def __call__(self, observation: Observation | None, age: Any = None, applied: Any = None) -> np.ndarray:
        """The next action, for one observation or a batch. A refused call leaves the state as it was.

        :param observation: None if no reading has arrived
        :param age: by how many steps the reading is older than `delay` says. One older than another adds nothing.
        :param applied: where the actuator really is, if something overrode the last command that was due
        """
        step, memory = self._step, self._memory
        reading, ages, batched = self._read(observation, age)
        if (n_envs := reading[0].shape[0]) != memory.shape[0]:
            if not self._fresh or len(memory) > 1:
                raise ValueError(
                    f"The controller runs {len(memory)} plants and got {n_envs} observations. Call reset() first."
                )
            memory = memory.repeat(n_envs, 1)
        applied = None if applied is None else step.actuator.applied("applied", applied, n_envs)
        with step.encoder.without_gradients():
            latent, memory = step.forward(reading, memory, ages, applied)
            action = step.actuator.command(latent)
        if ages is not None and self._is_blind(ages, memory):
            raise ValueError(
                f"The newest reading is more than max_age={self.max_age} steps old. Stop the plant, and call reset() "
                "before the next episode; or allow older readings, with model.controller(max_age=...)."
            )
        vars(self).update(_memory=memory, _fresh=False, _batched=batched)
        return action if batched else action.squeeze(0)

    def _read(self, observation: Observation | None, age: Any) -> tuple[Reading, Tensor | None, bool]:
        """The reading, its age as the control step takes it, and whether it is a batch."""
        encoder, n_envs = self._step.encoder, len(self._memory)
        if observation is None:
            blank = [torch.zeros(n_envs, *field.shape) for field in encoder.sensor.fields]
            return blank, torch.full((n_envs, 1), -1.0), self._batched or n_envs > 1
        if encoder.age_field is not None and isinstance(observation, Mapping):
            age = observation.get(AGE) if age is None else age
        reading, batched = encoder.sensor.read(observation, None if encoder.age_field is None else AGE)
        if age is None:
            return reading, None, batched
        ages = np.ravel(age)
        if ages.dtype.kind not in "iuf" or len(ages) not in (1, len(reading[0])) or not np.all((ages >= 0) & (ages % 1 == 0)):
            raise ValueError(f"age must be a whole number of steps, at least 0, or one for each observation; got {age!r}")
        return reading, torch.tensor(ages, dtype=torch.float32)[:, None].expand(len(reading[0]), 1), batched

    def _is_blind(self, ages: Tensor, memory: Tensor) -> bool:
        if not self.max_age:
            return bool(ages.any())
        parts = self._step.law.unpack(memory).parts
        return bool(((parts["age"] > self.max_age + 1) | ((parts["trust"] == 0) & (ages > self.max_age))).any())

    def export_onnx(self, path: str | os.PathLike[str], opset: int = OPSET, applied: bool = False) -> None:
        """Write one self-contained file: observation, state -> action, next_state, with the batch first.

        An all-zero state starts an episode. A `Dict` observation has an input `observation.KEY` for each key.
        With `max_age` there is also an input `age`, and with `applied` one of that name.
        """
        content = export(self._spec, self._step, opset, applied).SerializeToString()
        with atomic_file(path) as file:
            file.write(content)

    def export_c(self, folder: str | os.PathLike[str]) -> None:
        """Write `irl.h` and `irl.c`: C99 with no heap, generated from the same graph as the ONNX file."""
        for name, text in c.generate(self._spec, self._step).items():
            with atomic_file(os.path.join(folder, name)) as file:
                file.write(text.encode())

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
