"""Train one agent on one task with one seed, and measure it on the way."""

import argparse
import contextlib
import io
import platform
import tempfile
import time
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, override

import numpy as np
import torch
from rl_zoo3 import ALGOS
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.utils import get_class_by_name
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv, sync_envs_normalization

import sb3_irl
from benchmarks.agents import AGENTS
from benchmarks.racer import EPISODES, FIRST_RESET_SEED
from benchmarks.records import Record, Run
from benchmarks.tasks import Task, find_task
from sb3_irl.metrics import roughness, scale_actions

TRACE_STEPS = 200
PACKAGES = ["stable-baselines3", "sb3-contrib", "rl-zoo3", "gymnasium", "mujoco", "torch", "numpy", "sbx-rl", "jax"]
PACKAGES += ["dm-control", "gym-electric-motor"]


class Experiment(ExperimentManager):
    """The zoo's own set-up of a model and its environments, from settings in memory."""

    @override
    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return dict(self.custom_hyperparams or {}), {}


class Recorder(BaseCallback):
    """Evaluate at the task's checkpoints, with the clock stopped. The episodes run as one batch."""

    def __init__(self, eval_env: VecEnv, task: Task, steps: int) -> None:
        super().__init__()
        self.eval_env, self.task, self.due = eval_env, task, task.checkpoints(steps)
        self.rows: list[dict[str, float]] = []
        self.traces: dict[str, list[float]] = {}
        self.seconds, self.resumed = 0.0, time.process_time()

    @override
    def _on_step(self) -> bool:
        while self.due and self.num_timesteps >= self.due[0]:
            self.seconds += time.process_time() - self.resumed
            self.rows.append({"steps": self.due.pop(0), "seconds": self.seconds, **self._measure()})
            self.resumed = time.process_time()
        return bool(self.due)

    def _measure(self) -> dict[str, float]:
        if self.model.get_vec_normalize_env():
            sync_envs_normalization(self.training_env, self.eval_env)
        for episodes in self.eval_env.get_attr("episodes"):
            episodes.clear()
        self.eval_env.seed(FIRST_RESET_SEED)
        evaluate_policy(self.model, self.eval_env, EPISODES)
        space = self.eval_env.get_attr("unwrapped")[0].action_space
        tests = [episodes[0] for episodes in self.eval_env.get_attr("episodes")]
        practice = [episode for episodes in self.training_env.get_attr("episodes") for episode in episodes]
        row = {"return": float(np.mean([sum(episode.rewards) for episode in tests]))}
        for phase, episodes in {"evaluation": tests, "training": practice}.items():
            if paths := [scale_actions(episode.actions, space) for episode in episodes if episode.actions]:
                row[f"{phase}_roughness"] = roughness(*paths)
                latest = max(reversed(paths), key=lambda path: min(len(path), TRACE_STEPS))
                self.traces[phase] = [round(float(action), 2) for action in latest[:TRACE_STEPS, 0]]
                for name, total in self.task.readings.items():
                    values = [step[name] for episode in episodes for step in episode.readings if name in step]
                    row[f"{phase}_{name}"] = float(getattr(np, total)(values))
        return row


def train(run: Run, models: Path | None = None) -> Record:
    """Carry out `run`; keep the final model under `models` if that is given."""
    torch.set_num_threads(1)
    task, agent = find_task(run.task), AGENTS[run.agent]
    settings = agent.settings(task)
    settings.setdefault("n_timesteps", run.steps)
    ALGOS[run.agent] = get_class_by_name(agent.algo)
    with tempfile.TemporaryDirectory() as logs, contextlib.redirect_stdout(io.StringIO()):
        experiment = Experiment(
            argparse.Namespace(),
            run.agent,
            task.env_id,
            logs,
            hyperparams=settings,
            env_kwargs=task.env_kwargs | ({"penalty": task.penalty} if agent.penalised else {}),
            eval_env_kwargs=task.env_kwargs | task.test_kwargs,
            eval_freq=0,
            seed=run.seed,
            verbose=0,
            device="cpu",
        )
        model: BaseAlgorithm = experiment.setup_experiment()[0]  # type: ignore[index]
        recorder = Recorder(experiment.create_envs(EPISODES, eval_env=True), task, run.steps)
        # Schedules span the zoo's own budget, so a shorter run is the start of the tuned one.
        model.learn(max(run.steps, experiment.n_timesteps), recorder)
    if models and run.steps:
        model.save(run.path(models, ".zip"))
    versions = {"python": platform.python_version(), "sb3-irl": sb3_irl.__version__}
    versions |= {name: installed.version for name in PACKAGES for installed in distributions(name=name)}
    notes = {"algo": agent.algo, "settings": settings, "versions": versions, "traces": recorder.traces}
    return Record(run, notes, recorder.rows)
