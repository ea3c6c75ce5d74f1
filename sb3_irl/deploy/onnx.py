"""A controller's step as one ONNX graph."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from sb3_irl.config.checks import whole
from sb3_irl.deploy.spec import Spec
from sb3_irl.deploy.step import Step
from sb3_irl.units.sensor import Field

#: The oldest opset that torch's exporter writes, and so the one that most runtimes read; and the newest that is tested.
OPSET, NEWEST_OPSET = 18, 23
#: Observations are taken as float64 if float32 would round one by more than this share of its spread.
COARSEST = 1e-3


class _Graph(nn.Module):
    def __init__(self, spec: Spec, step: Step) -> None:
        super().__init__()
        self.spec, self.step = spec, step

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        *parts, memory = inputs
        spec = self.spec
        reading = [
            part.permute(0, 3, 1, 2) if (field.key or "") in spec.channels_last else part
            for field, part in zip(spec.fields, parts, strict=True)
        ]
        # A graph cannot refuse a broken state, so that part of it starts from rest.
        latent, memory = self.step.forward(reading, torch.where(memory.abs() <= 2.001, memory, 0.0))
        return self.step.actuator(latent).reshape(-1, *spec.actions.shape), memory


def export(spec: Spec, step: Step, opset: int) -> bytes:
    opset = whole("opset", opset, OPSET, NEWEST_OPSET)
    names = ["observation" if field.key is None else f"observation.{field.key}" for field in spec.fields]
    dtype = torch.float64 if _rounding(step) > COARSEST else torch.float32
    inputs = (*(_example(spec, field).to(dtype) for field in spec.fields), torch.zeros(2, step.law.memory_size))
    # Only the state names the batch axis; the exporter finds that the others share it.
    batches = [*[torch.export.Dim.DYNAMIC] * len(names), "batch"]
    with _quietly():
        program = torch.onnx.export(
            _Graph(spec, step).eval(),
            inputs,
            input_names=[*names, "state"],
            output_names=["action", "next_state"],
            dynamic_shapes=(tuple({0: batch} for batch in batches),),
            opset_version=opset,
            verbose=False,
        )
    assert program is not None
    model, plant = program.model_proto, spec.plant
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with this computer's paths in them
    for key, value in {"dt": plant.dt if plant.sure else None, "delay": plant.delay, "max_rate": plant.max_rate}.items():
        model.metadata_props.add(key=key, value=str(value))
    return model.SerializeToString()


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


def _example(spec: Spec, field: Field) -> Tensor:
    example = torch.zeros(2, *field.shape)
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
