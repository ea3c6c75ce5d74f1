"""The report's pictures."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from benchmarks.agents import IDLE, SWEEP
from benchmarks.tables import Agents, Results, contenders, finals, median
from benchmarks.tasks import find_task

#: The most panels in a row.
COLUMNS = 4
#: The default method is black and the idle policy grey in every picture.
FIXED_COLOURS = {"irl": "black", IDLE: "darkgrey"}


def _colours(agents: Iterable[str]) -> dict[str, str]:
    """A colour of its own for each agent of one picture."""
    others = dict.fromkeys(agent for agent in agents if agent not in FIXED_COLOURS)
    return FIXED_COLOURS | {agent: f"C{index + (index >= 7)}" for index, agent in enumerate(others)}  # C7 is grey


def _panels(count: int, height: float = 3.4) -> tuple[Figure, Any]:
    rows = math.ceil(count / COLUMNS)
    columns = math.ceil(count / rows)
    figure = Figure((max(4.3 * columns, 6), height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def _legend(figure: Figure, *key: Line2D) -> Figure:
    entries = {label: line for axes in figure.axes for line, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(handles=[*entries.values(), *key], loc="outside right upper")
    return figure


def _draw_curves(axes: Any, task: str, agents: Agents, colours: dict[str, str], across: str = "steps") -> None:
    for agent, records in agents.items():
        if agent == IDLE:
            axes.axhline(records[0].rows[0]["return"], color=colours[agent], linestyle="--", label=agent)
            continue
        rows = pd.DataFrame(row for record in records for row in record.rows)
        curves = rows.groupby(rows["steps"].to_numpy())
        x, mean, spread = curves[across].mean(), curves["return"].mean(), curves["return"].std(ddof=0)
        axes.plot(x, mean, color=colours[agent], label=agent, marker="o" if len(x) < 10 else "")
        axes.fill_between(x, mean - spread, mean + spread, color=colours[agent], alpha=0.13, linewidth=0)
    axes.set(title=task, xlabel=across, ylabel="return")
    plant = find_task(task)
    if plant.goal is not None:
        axes.axhline(plant.goal, color="grey", linestyle=":", label="goal")
    if plant.resolution:
        axes.set_xscale("log")
        axes.tick_params(axis="x", which="minor", labelbottom=False)


def _some(agents: Agents, *names: str) -> Agents:
    return {name: agents[name] for name in names if name in agents}


def learning_curves(results: Results, tasks: list[str]) -> Figure:
    """Mean and one standard deviation over seeds."""
    figure, panels = _panels(len(tasks))
    colours = _colours(agent for task in tasks for agent in results[task])
    for axes, task in zip(panels, tasks, strict=True):
        _draw_curves(axes, task, results[task], colours)
    return _legend(figure)


def one_against_one(results: Results, tasks: list[str]) -> Figure:
    """The paper's Figure 3, with a column for each task and a row for each of its agents, beside the default method."""
    others = [agent for agent in ("irl-paper", "ddpg", "a2c", "ppo", "trpo") if any(agent in results[task] for task in tasks)]
    if not others:
        return learning_curves(results, tasks)
    figure = Figure((1.5 + 3.4 * len(tasks), 0.8 + 1.7 * len(others)), layout="constrained")
    grid = figure.subplots(len(others), len(tasks), sharex="col", sharey="col", squeeze=False)
    for row, other in zip(grid, others, strict=True):
        for axes, task in zip(row, tasks, strict=True):
            _draw_curves(axes, task, _some(results[task], IDLE, "irl", other), _colours(others))
            axes.set(title=task if other == others[0] else "", xlabel="steps" if other == others[-1] else "", ylabel="")
        row[0].set_ylabel(f"return: {other}")
    return _legend(figure)


def trade_off(task: str, agents: Agents) -> Figure:
    """Return against roughness: a dot for each seed, a square for their mean, and a line through IRL's squares."""
    figure, panels = _panels(2, 3.6)
    ends = {agent: finals(records) for agent, records in agents.items()}
    ours = [ends[agent].mean() for agent in (SWEEP[0], "irl", *SWEEP[1:]) if agent in ends]
    colours, steps = _colours(ends), max(end["steps"].max() for end in ends.values())
    for axes, phase in zip(panels, ("training", "evaluation"), strict=True):
        column = f"{phase}_roughness"
        axes.plot([end[column] for end in ours], [end["return"] for end in ours], color="black", linewidth=1)
        for agent, end in ends.items():
            if column in end:
                axes.plot(end[column], end["return"], ".", color=colours[agent])
                axes.plot(end[column].mean(), end["return"].mean(), "s", color=colours[agent], label=agent, clip_on=False)
        axes.set(title=f"{task}, step {steps:.0f}", xlabel=f"roughness in {phase}", ylabel="return", xlim=0)
    return _legend(
        figure,
        Line2D([], [], color="black", marker=".", linestyle="", label="one seed"),
        Line2D([], [], color="black", marker="s", markerfacecolor="white", linestyle="", label="mean of seeds"),
        Line2D([], [], color="black", linewidth=1, label="IRL, as smoothness varies"),
    )


def race(task: str, agents: Agents) -> Figure:
    """IRL beside the two contenders that need the fewest steps, and the one that needs the fewest seconds."""
    by_steps = contenders(agents)
    fastest = min(by_steps, key=lambda name: median(agents[name], "seconds", False))
    shown = _some(agents, IDLE, "irl", *by_steps[:2], fastest)
    figure, panels = _panels(2, 2.9)
    for axes, across in zip(panels, ("steps", "seconds"), strict=True):
        _draw_curves(axes, task, shown, _colours(shown), across)
    return _legend(figure)


def traces(results: Results, task: str) -> Figure:
    """The first seed's actions in its last full training episode, and in an evaluation."""
    agents = [agent for agent in ("irl", "irl-paper", "ddpg", "sac", "ppo") if agent in results[task]]
    figure = Figure((10, 0.7 + 1.1 * len(agents)), layout="constrained")
    grid = figure.subplots(len(agents), 2, sharex=True, sharey=True, squeeze=False)
    for row, agent in zip(grid, agents, strict=True):
        for axes, phase in zip(row, ("training", "evaluation"), strict=True):
            axes.plot(results[task][agent][0].notes["traces"][phase], color=_colours(agents)[agent], linewidth=1)
            axes.set(title=f"{task}, {phase}" if agent == agents[0] else "", xlabel="step", ylabel=agent)
            axes.label_outer()
    return figure


def continuity(table: pd.DataFrame) -> Figure:
    figure, (axes,) = _panels(1)
    for agent, group in table.groupby("agent"):
        axes.loglog(group["dt"], group["increment"], marker="o", color=_colours(table["agent"])[str(agent)], label=agent)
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
    figure, panels = _panels(table["task"].nunique(), 4.5)
    for axes, (task, group) in zip(panels, table.groupby("task", sort=False), strict=True):
        names = group["interface"] + ", " + group["feature"]
        tails = [np.zeros(len(group)), group["p99_us"] - group["median_us"]]
        axes.barh(names, group["median_us"], xerr=tails, color=np.where(names.str.startswith("sac"), "tab:brown", "grey"))
        axes.set(title=task, xlabel="µs: median, and 99th percentile")
        axes.invert_yaxis()
    return figure


def step_response(table: pd.DataFrame) -> Figure:
    figure, panels = _panels(table["task"].nunique())
    for axes, (task, group) in zip(panels, table.groupby("task", sort=False), strict=True):
        for name, style in {"set point": "C7--", "pi": "C1", "irl": "k"}.items():
            axes.plot(group["step"], group[name], style, label=name)
        axes.set(title=task, xlabel="step", ylabel="the first tracked value")
    return _legend(figure)
