"""A controller's step as C99, translated from its ONNX graph."""

import json
import re
from importlib.resources import files
from string import Template

import torch

from sb3_irl.deploy.onnx import OPSET, example_inputs, export
from sb3_irl.deploy.spec import Spec
from sb3_irl.deploy.step import Step


def generate(spec: Spec, step: Step) -> dict[str, str]:
    """The text of each file, under its name."""
    try:
        from emx_onnx_cgen.compiler import Compiler, CompilerOptions
    except ImportError as error:
        raise ImportError('Exporting C needs the c extra: pip install ".[c]" in a clone of sb3-irl') from error
    options = CompilerOptions(model_name="irl_graph", large_temp_threshold_bytes=0, large_weight_threshold=0)
    graph = Compiler(options).compile(export(spec, step, OPSET, applied=True, single=True))
    inputs = example_inputs(spec, step, applied=True, batch=1)
    fields = {name: part for name, part in inputs.items() if name.startswith("observation")}
    arguments, layout, size = [], [], 0
    for name, part in fields.items():
        arguments.append(f"(void *)(observation + {size})")
        layout.append(f" *   from {size}: {_comment(name)}, shape {tuple(part.shape[1:])}")
        size += part.numel()
    plant = spec.plant
    values = {
        "graph": _private(graph),
        "facts": f"dt = {plant.dt:g} s" * plant.sure + "dt as trained" * (not plant.sure) + f", max_rate = {plant.max_rate}",
        "layout": "\n".join(layout),
        "real": "double" if next(iter(fields.values())).dtype == torch.float64 else "float",
        "observation_size": size,
        "action_size": step.actuator.size,
        "memory_size": step.law.memory_size,
        "delay": plant.delay,
        "max_age": plant.max_age,
        "observations": ", ".join(arguments),
        "age_parameter": "int age, " if plant.max_age else "",
        "age_argument": "(void *)&(const float){(float)age}, " if plant.max_age else "",
    }
    return {
        name: Template((files(__package__) / f"{name}.in").read_text(encoding="utf-8")).substitute(values)
        for name in ("irl.h", "irl.c")
    }


def _private(graph: str) -> str:
    """The translator's code with nothing exported, and without its header."""
    graph = re.sub(r"(?ms)^/\*.*?^ \*/\n|^extern const [^\n]*\n", "", graph)
    # Before C23, an array of arrays does not convert to a constant one.
    graph = re.sub(
        r"(?m)^ +node\d+\w*\(.*\);$", lambda call: re.sub(r"(?<=[( ])(?=tmp\d|action|next_state)", "(void *)", call[0]), graph
    )
    return re.sub(r"(?m)^(?=const |(?:void|_Bool) irl_graph)", "static EMX_UNUSED ", graph)


def _comment(text: str) -> str:
    """`text` on one line, and unable to end a comment."""
    return json.dumps(text).replace("/", "\\u002f").replace("?", "\\u003f")
