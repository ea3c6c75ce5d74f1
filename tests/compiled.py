"""A controller's exports, as functions like the controller itself."""

import ctypes
import re
import subprocess

import numpy as np
import onnxruntime

STRICT = "-std=c99", "-pedantic", "-Wall", "-Werror", "-O2"


class Compiled:
    def __init__(self, controller, folder):
        controller.export_c(folder)
        subprocess.run(["cc", *STRICT, "-shared", "-fPIC", "irl.c", "-o", "irl.so", "-lm"], cwd=folder, check=True)
        self.sizes = {name: int(size) for name, size in re.findall(r"define IRL_(\w+) (\d+)", (folder / "irl.h").read_text())}
        self.library, self.state = ctypes.CDLL(folder / "irl.so"), ctypes.create_string_buffer(10_000)
        self.library.irl_reset(self.state)

    def __call__(self, observation, age=0, applied=None):
        if applied is not None:
            self.library.irl_applied(self.state, np.float32(applied).ctypes)
        if isinstance(observation, dict):
            observation = np.concatenate([np.ravel(part) for key, part in sorted(observation.items()) if key != "age"])
        action, reading = (
            np.zeros(self.sizes["ACTION_SIZE"], np.float32),
            None if observation is None else np.float32(observation),
        )
        ages = [int(age)] * (self.sizes["MAX_AGE"] > 0)
        self.library.irl_step(self.state, None if reading is None else reading.ctypes, *ages, action.ctypes)
        return action


class Session:
    def __init__(self, controller, folder):
        controller.export_onnx(folder / "irl.onnx", applied=True)
        self.session = onnxruntime.InferenceSession(folder / "irl.onnx")
        self.shapes = {each.name: [1, *each.shape[1:]] for each in self.session.get_inputs()}
        self.state = np.zeros(self.shapes["state"], np.float32)

    def __call__(self, observation, age=0, applied=None):
        parts = {f"observation.{key}": part for key, part in observation.items()} if isinstance(observation, dict) else {}
        given = parts | {"observation": observation, "state": self.state, "age": age, "applied": applied}
        inputs = {
            name: np.full(shape, np.nan if given.get(name) is None else given[name], np.float32)
            for name, shape in self.shapes.items()
        }
        action, self.state = self.session.run(None, inputs)
        return action[0]
