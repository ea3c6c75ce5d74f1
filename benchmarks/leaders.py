"""The tables that set the bare defaults beside the rival and the published leaders."""

import tomllib
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.agents import IDLE, RIVAL
from benchmarks.suites import COMMON_STEPS, LONG_STEPS
from benchmarks.tables import Agents, Results, markdown, show

PUBLISHED = tomllib.loads(Path(__file__).with_name("published.toml").read_text(encoding="utf-8"))
SHARE = "irl over the best"
RATIOS = {phase: f"Roughness in {phase}: {RIVAL} over irl" for phase in ("training", "evaluation")}


def _at(agents: Agents, name: str, steps: int) -> pd.DataFrame:
    """A row for each seed that was evaluated at exactly so many steps."""
    return pd.DataFrame(row for record in agents.get(name, []) for row in record.rows if row["steps"] == steps)


def _measured(agents: Agents, steps: int) -> dict[str, Any]:
    """What was measured on one task. It is empty until IRL or the rival has got that far."""
    idle, ours, theirs = _at(agents, IDLE, 0), _at(agents, "irl", steps), _at(agents, RIVAL, steps)
    if ours.empty and theirs.empty:
        return {}
    row = {name: seeds["return"].mean() for name, seeds in {IDLE: idle, "irl": ours, RIVAL: theirs}.items() if len(seeds)}
    if len(ours):
        row["irl, by seed"] = show(ours["return"])
    for phase, name in RATIOS.items():
        column = f"{phase}_roughness"
        if len(ours) and len(theirs) and ours[column].any():
            row[name] = theirs[column].mean() / ours[column].mean()
    return row


def _compare(results: Results, suite: str, steps: int, peers: list[str]) -> pd.DataFrame:
    rows = {
        task: measured | {f"Published {peer}": returns[peer] for peer in peers if peer in returns}
        for task, returns in PUBLISHED[suite]["returns"].items()
        if (measured := _measured(results.get(task, {}), steps))
    }
    columns = [IDLE, "irl, by seed", "irl", RIVAL, *(f"Published {peer}" for peer in peers), *RATIOS.values()]
    return pd.DataFrame.from_dict(rows, orient="index").reindex(columns=columns)


def _write(table: pd.DataFrame, suite: str, mean: bool = True) -> str:
    """The table and its credit, or nothing without results. A column with a gap has no mean."""
    if table.empty:
        return ""
    table = table.dropna(axis="columns", how="all")
    if mean and len(table) > 1:
        table = pd.concat([table, table.mean(numeric_only=True, skipna=False).to_frame(f"Mean of {len(table)}").T])

    def cell(column: str, value: Any) -> str:
        if isinstance(value, str):
            return value
        return "" if pd.isna(value) else show(value, 2 if column in (SHARE, *RATIOS.values()) else 0)

    rows = ({"Task": task} | {column: cell(column, row[column]) for column in table} for task, row in table.iterrows())
    return f"{markdown(rows)}\n\n{PUBLISHED[suite]['credit']}"


def control_suite(results: Results) -> str:
    return _write(_compare(results, "control-suite", COMMON_STEPS, ["SAC", "TD-MPC2", "SimbaV2"]), "control-suite")


def mujoco(results: Results) -> str:
    table = _compare(results, "mujoco", COMMON_STEPS, ["best at 50k"])
    table.insert(len(table.columns) - len(RATIOS), SHARE, table["irl"] / table["Published best at 50k"])
    return _write(table, "mujoco")


def long_runs(results: Results) -> str:
    return _write(_compare(results, "mujoco", LONG_STEPS, ["best at 100k", "SAC at 300k", "SAC at 1M"]), "mujoco", mean=False)
