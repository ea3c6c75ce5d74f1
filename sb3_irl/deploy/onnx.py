"""A controller's step as one ONNX graph."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from sb3_irl.config.checks import whole
from sb3_irl.deploy.spec import Spec
from sb3_irl.deploy.step import Step
from sb3_irl.units.sensor import Field

if TYPE_CHECKING:
    from onnx import ModelProto

#: The oldest opset that torch's exporter writes, and so the one that most runtimes read; and the newest that is tested.
OPSET, NEWEST_OPSET = 18, 23
#: Observations are taken as float64 if float32 would round one by more than this share of its spread.
COARSEST = 1e-3
#: A reading beyond this counts as none, and so does a number in the state, other than an action, beyond the second.
LARGEST_READING, LARGEST_PART = 1e30, 1e3


class _Graph(nn.Module):
    """The step with named inputs. A graph cannot refuse anything, so it makes the best of what is broken."""

    def __init__(self, spec: Spec, step: Step, names: list[str]) -> None:
        super().__init__()
        self.spec, self.step, self.names = spec, step, names
        law = step.law
        n_slots = law.n_slots * law.n_actions
        self.limits = torch.tensor([2.001] * n_slots + [LARGEST_PART] * (law.memory_size - n_slots))

    def forward(self, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        spec, step, inputs = self.spec, self.step, dict(zip(self.names, tensors, strict=True))
        memory = torch.where(inputs["state"].abs() <= self.limits, inputs["state"], 0.0)
        blank = memory[:, :1] * 0
        age, reading = inputs.get("age", blank).round(), []
        for field in spec.fields:
            part = inputs.get(input_name(field), blank)
            sound = part.abs() <= LARGEST_READING
            broken = torch.where(sound, 0.0, 1.0).reshape(part.shape[0], -1).sum(1, keepdim=True)
            age, part = torch.where(broken > 0, -1.0, age), torch.where(sound, part, 0.0)
            reading.append(part.permute(0, 3, 1, 2) if (field.key or "") in spec.channels_last else part)
        applied = step.actuator.inverse(inputs["applied"].reshape(-1, step.actuator.size)) if "applied" in inputs else None
        latent, memory = step.forward(reading, memory, age, applied)
        return step.actuator(latent).reshape(-1, *spec.actions.shape), memory


def input_name(field: Field) -> str:
    return "observation" if field.key is None else f"observation.{field.key}"


def example_inputs(spec: Spec, step: Step, applied: bool, batch: int) -> dict[str, Tensor]:
    """The graph's inputs, in order."""
    dtype = torch.float64 if _rounding(step) > COARSEST else torch.float32
    fields = (field for index, field in enumerate(spec.fields) if index != step.encoder.age_field)
    inputs = {input_name(field): _example(spec, field, batch).to(dtype) for field in fields}
    inputs["state"] = torch.zeros(batch, step.law.memory_size)
    inputs |= {"age": torch.zeros(batch, 1)} if spec.plant.max_age else {}
    return inputs | ({"applied": torch.zeros(batch, *spec.actions.shape)} if applied else {})


def export(spec: Spec, step: Step, opset: int, applied: bool, single: bool = False) -> ModelProto:
    """The graph for a batch of any size, or with `single` for one plant and with none of the user's keys in it."""
    opset, inputs = whole("opset", opset, OPSET, NEWEST_OPSET), example_inputs(spec, step, applied, 1 if single else 2)
    # Only the state names the batch axis; the exporter finds that the others share it.
    batches = tuple({0: "batch" if name == "state" else torch.export.Dim.DYNAMIC} for name in inputs)
    with _quietly():
        program = torch.onnx.export(
            _Graph(spec, step, list(inputs)).eval(),
            tuple(inputs.values()),
            input_names=[f"input{index}" for index in range(len(inputs))] if single else list(inputs),
            output_names=["action", "next_state"],
            dynamic_shapes=None if single else (batches,),
            opset_version=opset,
            verbose=False,
        )
    assert program is not None
    model, plant = program.model_proto, spec.plant
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with this computer's paths in them
    facts = {"dt": plant.dt if plant.sure else None, "delay": plant.delay, "max_rate": plant.max_rate}
    for key, value in (facts | ({"max_age": plant.max_age} if plant.max_age else {})).items():
        model.metadata_props.add(key=key, value=str(value))
    return model


def _rounding(step: Step) -> float:
    """The most that float32 rounds a typical reading, in units of the state."""
    encoder, moments = step.encoder, step.encoder.moments
    if encoder.extractor is not None or not encoder.is_wide:
        return 0.0
    offsets = [torch.zeros(1, *field.shape) for field in encoder.sensor.fields]
    for index, (mean, _, std, _) in step.scalings.items():
        offsets[index] += (mean / std).abs()
    size = encoder.flatten(offsets) + (encoder.origin + moments.shift).abs()
    return (size * moments.gain).max().item() * torch.finfo().eps


def _example(spec: Spec, field: Field, batch: int) -> Tensor:
    example = torch.zeros(batch, *field.shape)
    return example.movedim(1, -1).contiguous() if (field.key or "") in spec.channels_last else example


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter reports on its own internals, about which a user can do nothing."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)
