"""Matplotlib views of episodes from `sb3_irl.metrics.play`. Each function returns the axes that it drew on."""

from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from sb3_irl.irl import IRL
from sb3_irl.metrics import Episode, spectrum


def _legend(axes: Axes, lines: list[Any], names: Any) -> None:
    """Names are shown as they are: never hidden for a leading underscore, nor read as TeX."""
    for text, name in zip(axes.legend(lines, ["."] * len(lines)).get_texts(), names, strict=True):
        text.set(text=str(name), parse_math=False)


def _column(actions: Any, dimension: int) -> np.ndarray:
    return np.reshape(actions, (len(actions), -1))[:, dimension]


def plot_actions(actions: Mapping[str, Any], dt: float, dimension: int = 0, axes: Axes | None = None) -> Axes:
    """One dimension of each named path of actions against time."""
    axes = axes or plt.subplots(layout="constrained")[1]
    lines = [
        axes.step(dt * np.arange(len(path)), _column(path, dimension), where="post", lw=1)[0] for path in actions.values()
    ]
    axes.set(xlabel="time (s)", ylabel="action")
    _legend(axes, lines, actions)
    return axes


def plot_spectra(actions: Mapping[str, Any], dt: float, dimension: int = 0, axes: Axes | None = None) -> Axes:
    """The amplitude spectrum of one dimension of each named path of actions."""
    axes = axes or plt.subplots(layout="constrained")[1]
    lines = [axes.semilogy(*spectrum(_column(path, dimension), dt), lw=1)[0] for path in actions.values()]
    axes.set(xlabel="frequency (Hz)", ylabel="amplitude")
    _legend(axes, lines, actions)
    return axes


def plot_forecast(
    model: IRL, episode: Episode, start: int = 0, horizon: int = 20, dimension: int = 0, axes: Axes | None = None
) -> Axes:
    """One dimension of a `Box` observation as it went, against the forecast from step `start` with two deviations.

    The episode must come from a plant without delay.
    """
    if not 0 <= start < len(episode.actions):
        raise ValueError(f"start must be a step of the episode, under {len(episode.actions)}; got {start}")
    observations = np.array(episode.observations[start : start + horizon + 1])
    if normalizer := model.get_vec_normalize_env():
        observations = np.asarray(normalizer.normalize_obs(observations))
    mean, std = (
        _column(part, dimension) for part in model.forecast(observations[0], episode.actions[start : start + horizon])
    )
    axes = axes or plt.subplots(layout="constrained")[1]
    time = model.dt * (start + np.arange(len(observations)))
    axes.plot(time, _column(observations, dimension), "k.", label="truth")
    axes.plot(time[1:], mean, label="forecast")
    axes.fill_between(time[1:], mean - 2 * std, mean + 2 * std, alpha=0.3, label="±2 deviations")
    axes.set(xlabel="time (s)", ylabel=f"observation[{dimension}]")
    axes.legend()
    return axes
