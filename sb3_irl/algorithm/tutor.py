"""The learner in a second process, so that no update holds up an action.

The two ends exchange pickles over the child's standard input and output, each through a thread. The child ends when its
input closes, as it does however the parent dies. It is a plain subprocess, so the user's script needs no guard.
"""

import gc
import os
import pickle
import subprocess
import sys
import threading
import traceback
from collections import deque
from contextlib import suppress
from copy import replace
from queue import SimpleQueue
from typing import IO, Any, NamedTuple

import cloudpickle
import numpy as np
import torch
from stable_baselines3.common.buffers import ReplayBuffer
from torch import Tensor

from sb3_irl.config.config import Config
from sb3_irl.data import buffers
from sb3_irl.data.replay import Replay
from sb3_irl.learning import pacing
from sb3_irl.learning.learner import Learner, Progress


class Report(NamedTuple):
    """What the child has learned. The last report, and one that is asked for, hold the optimiser too."""

    tensors: list[np.ndarray]
    n_updates: int
    lost: bool
    values: dict[str, float]
    optimizer: dict[str, Any] | None


class Tutor:
    """Trains a copy of `learner` on a copy of `buffer`, and brings the weights back."""

    def __init__(self, learner: Learner, buffer: ReplayBuffer) -> None:
        self.learner, self.buffer, self._tensors = learner, buffer, _tensors(learner)
        self._config: Config | None = None
        self._sent = buffer.pos
        self._outbox: SimpleQueue[bytes] = SimpleQueue()
        self._newest: deque[Report] = deque(maxlen=1)
        self._answers: SimpleQueue[Report | str] = SimpleQueue()
        shape = buffer.buffer_size * buffer.n_envs, buffer.observation_space, buffer.action_space, "cpu", buffer.n_envs
        self._post(learner, type(buffer), shape, buffers.rows(buffer, buffer.size()), np.random.randint(2**31))
        self._process = subprocess.Popen(
            [sys.executable, "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is the parent's to handle
        )
        for job in self._write, self._read:
            threading.Thread(target=job, daemon=True).start()
        # The parent keeps to one core, and no full collection of garbage, which takes many ticks, falls in its loop.
        self._n_threads = torch.get_num_threads()
        torch.set_num_threads(1)
        gc.freeze()

    def request(self, config: Config, n_updates: int, progress: Progress) -> None:
        """Pass on the newest transitions, and ask for so many more updates."""
        changed = None if config is self._config else replace(config, options=replace(config.options, guide=None))
        # The row before them may have been marked as an episode's end since.
        count = min((self.buffer.pos - self._sent) % self.buffer.buffer_size + 1, self.buffer.size())
        self._post(changed, buffers.rows(self.buffer, count), n_updates, progress)
        self._config, self._sent = config, self.buffer.pos

    def adopt(self, wait: bool = False) -> dict[str, float]:
        """Take over the newest weights if there are any, or `wait` for those and the optimiser. Returns the values to log."""
        if wait:
            self._post()
        report: Report | str | None = None
        # An interrupted wait leaves its answer behind, which is as good as the next.
        if wait or not self._answers.empty():
            report = self._answers.get()
        elif self._newest:
            report = self._newest.pop()
        if isinstance(report, str):
            self._answers.put(report)
            raise RuntimeError(f"The learner's process ended. The model keeps the last weights that it sent.\n{report}")
        if report is None:
            return {}
        torch._foreach_copy_(self._tensors, [torch.from_numpy(array) for array in report.tensors])
        self.learner.n_updates, self.learner.survey.lost = report.n_updates, report.lost
        if report.optimizer:
            self.learner.optimizer.load_state_dict(report.optimizer)
        return report.values

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._outbox.put(b"")
        gc.unfreeze()
        torch.set_num_threads(self._n_threads)

    def _post(self, *message: object) -> None:
        self._outbox.put(cloudpickle.dumps(message))

    def _write(self) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:
            for message in iter(self._outbox.get, b""):
                pipe.write(message)
                pipe.flush()

    def _read(self) -> None:
        assert self._process.stdout
        with suppress(EOFError, pickle.UnpicklingError), self._process.stdout as pipe:
            while True:
                report = pickle.load(pipe)
                if isinstance(report, str) or report.optimizer:
                    self._newest.clear()
                    self._answers.put(report)
                else:
                    self._newest.append(report)
        self._answers.put(f"Its exit status is {self._process.wait()}.")


def _tensors(learner: Learner) -> list[Tensor]:
    modules = learner.encoder, learner.networks, learner.law
    return [each.data for module in modules for each in (*module.parameters(), *module.buffers()) if each.numel()]


def serve() -> None:
    """The child's whole life."""
    output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever the user's code prints
    inbox: SimpleQueue[Any] = SimpleQueue()

    def listen() -> None:
        try:
            while True:
                inbox.put(pickle.load(sys.stdin.buffer))
        except EOFError:
            os._exit(0)
        except Exception:
            inbox.put(traceback.format_exc())

    threading.Thread(target=listen, daemon=True).start()
    try:
        _learn(inbox, output)
    except Exception:
        with suppress(OSError):
            _send(traceback.format_exc(), output)
        os._exit(1)


def _send(message: Report | str, output: IO[bytes]) -> None:
    pickle.dump(message, output)
    output.flush()


def _learn(inbox: SimpleQueue[Any], output: IO[bytes]) -> None:
    def receive() -> Any:
        if isinstance(message := inbox.get(), str):
            raise RuntimeError(message)
        return message

    def report(whole: bool) -> None:
        arrays, optimizer = [each.numpy(force=True) for each in tensors], learner.optimizer.state_dict() if whole else None
        _send(Report(arrays, learner.n_updates, learner.survey.lost, values, optimizer), output)

    learner, kind, shape, rows, seed = receive()
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    np.random.seed(seed)
    learner.encoder.train()
    buffer, tensors, owed = kind(*shape), _tensors(learner), 0
    values: dict[str, float] = {}
    buffers.write(buffer, rows)
    while True:
        while not (owed and inbox.empty()):
            if not (message := receive()):
                report(whole=True)
                continue
            changed, rows, n_updates, progress = message
            if changed:
                config = changed
            buffers.write(buffer, rows)
            owed += n_updates
        count = min(owed, pacing.round_size(config.options, progress.experience, learner.encoder.size))
        values, owed = learner.train(config, Replay(buffer), count, progress), owed - count
        report(whole=False)
