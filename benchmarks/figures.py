"""The report's pictures."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from benchmarks.agents import AGENTS, SWEEP
from benchmarks.tables import Agents, Results, finals
from benchmarks.tasks import find_task


def _style(agent: str) -> dict[str, Any]:
    """Each agent keeps its colour across pictures; the default method is black."""
    colour = "black" if agent == "irl" else colormaps["tab10"]((list(AGENTS).index(agent) - 1) % 10)
    return {"color": colour, "label": agent, "linewidth": 2 if agent.startswith("irl") else 1.1}


def _panels(count: int, height: float = 3.4) -> tuple[Figure, Any]:
    figure = Figure((max(4.3 * count, 6), height), layout="constrained")
    return figure, figure.subplots(1, count, squeeze=False)[0]


def _legend(figure: Figure) -> Figure:
    entries = {label: line for axes in figure.axes for line, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(entries.values(), entries, loc="outside right upper")
    return figure


def _draw_curves(axes: Any, results: Results, task: str, across: str = "steps", only: tuple[str, ...] = ()) -> None:
    for agent, records in results[task].items():
        if only and agent not in only:
            continue
        curves = pd.concat(pd.DataFrame(record.rows).assign(step=lambda curve: curve["steps"]) for record in records).groupby(
            "step"
        )
        x, mean, spread = curves[across].mean(), curves["return"].mean(), curves["return"].std(ddof=0)
        (line,) = axes.plot(x, mean, **_style(agent))
        axes.fill_between(x, mean - spread, mean + spread, color=line.get_color(), alpha=0.13, linewidth=0)
    axes.set(title=task, xlabel=across, ylabel="return")
    if (goal := find_task(task).goal) is not None:
        axes.axhline(goal, color="grey", linestyle=":")
        axes.set_xscale("log")
        axes.tick_params(axis="x", which="minor", labelbottom=False)


def learning_curves(results: Results, tasks: list[str]) -> Figure:
    """Mean and one standard deviation over seeds, as in the paper's Figure 3."""
    figure, panels = _panels(len(tasks))
    for axes, task in zip(panels, tasks, strict=True):
        _draw_curves(axes, results, task)
    return _legend(figure)


def trade_off(task: str, agents: Agents) -> Figure:
    """Return against roughness: a dot for each seed, a square for their mean, and a line through IRL's squares."""
    figure, panels = _panels(2, 3.6)
    ends = {agent: finals(records) for agent, records in agents.items()}
    ours = [ends[agent].mean() for agent in (SWEEP[0], "irl", "irl-bare", *SWEEP[1:]) if agent in ends]
    for axes, phase in zip(panels, ("training", "evaluation"), strict=True):
        column = f"{phase}_roughness"
        axes.plot([end[column] for end in ours], [end["return"] for end in ours], color="black", linewidth=1)
        for index, (agent, end) in enumerate(ends.items()):
            colour = f"C{index - 1}" if index else "black"  # `_style` would repeat a colour among so many
            axes.plot(end[column], end["return"], ".", color=colour)
            axes.plot(end[column].mean(), end["return"].mean(), "s", color=colour, label=agent, clip_on=False)
        axes.set(title=f"{task}, step {end['steps'].max():.0f}", xlabel=f"roughness in {phase}", ylabel="return", xlim=0)
    return _legend(figure)


def race(results: Results, task: str) -> Figure:
    figure, panels = _panels(2, 2.9)
    for axes, across in zip(panels, ("steps", "seconds"), strict=True):
        _draw_curves(axes, results, task, across, ("irl", "sac", "sbx-sac"))
    return _legend(figure)


def traces(results: Results, task: str) -> Figure:
    """The first seed's actions in its last full training episode, and in an evaluation."""
    agents = [agent for agent in ("irl", "irl-paper", "ddpg", "sac", "ppo") if agent in results[task]]
    figure = Figure((10, 0.7 + 1.1 * len(agents)), layout="constrained")
    grid = figure.subplots(len(agents), 2, sharex=True, sharey=True, squeeze=False)
    for row, agent in zip(grid, agents, strict=True):
        for axes, phase in zip(row, ("training", "evaluation"), strict=True):
            axes.plot(results[task][agent][0].notes["traces"][phase], **_style(agent) | {"linewidth": 1})
            axes.set(title=f"{task}, {phase}" if agent == agents[0] else "", xlabel="step", ylabel=agent)
            axes.label_outer()
    return figure


def continuity(table: pd.DataFrame) -> Figure:
    figure, (axes,) = _panels(1)
    for agent, group in table.groupby("agent"):
        axes.loglog(group["dt"], group["increment"], marker="o", **_style(str(agent)))
    dt = np.sort(table["dt"].unique())
    axes.loglog(dt, 0.4 * np.sqrt(dt), color="grey", linestyle=":", label="slope of √dt")
    axes.set(xlabel="dt (s)", ylabel="mean |Δa| while exploring")
    return _legend(figure)


def _seeds(axes: Any, table: pd.DataFrame, across: str, column: str, colour: str) -> None:
    axes.plot(table.groupby(across)[column].mean(), color=colour, label=column.replace("_", " "))
    axes.plot(table[across], table[column], ".", color=colour, alpha=0.5)


def delay(table: pd.DataFrame) -> Figure:
    figure, panels = _panels(table["task"].nunique(), 3)
    for axes, (task, group) in zip(panels, table.groupby("task", sort=False), strict=True):
        _seeds(axes, group, "delay", "forecast", "black")
        _seeds(axes, group, "delay", "no_forecast", "tab:red")
        axes.set(title=task, xlabel="delay added after training (steps)", ylabel="return")
    return _legend(figure)


def frequency(table: pd.DataFrame) -> Figure:
    figure, (axes,) = _panels(1, 2.6)
    _seeds(axes, table, "hertz", "return", "black")
    axes.axhline(-200, color="grey", linestyle=":")
    axes.set(title="Pendulum, trained at 20 Hz", xlabel="controller rate (Hz)", ylabel="return")
    return figure


def latency(table: pd.DataFrame) -> Figure:
    figure, panels = _panels(table["task"].nunique())
    for axes, (task, group) in zip(panels, table.groupby("task", sort=False), strict=True):
        names = group["interface"] + ", delay " + group["delay"].astype(str)
        tails = [np.zeros(len(group)), group["p99_us"] - group["median_us"]]
        axes.barh(names, group["median_us"], xerr=tails, color=np.where(names.str.startswith("sac"), "tab:brown", "grey"))
        axes.set(title=task, xlabel="µs: median, and 99th percentile")
        axes.invert_yaxis()
    return figure
