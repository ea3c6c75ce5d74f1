"""The report's tables, as Markdown."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import trim_mean

from benchmarks.records import Record
from benchmarks.tasks import find_task

#: For each agent, one record a seed; and that for each task.
Agents = dict[str, list[Record]]
Results = dict[str, Agents]
#: Where runs of different lengths are compared.
COMMON_STEPS = 50_000
NEVER = {"steps": math.inf, "seconds": math.inf}


def markdown(rows: Iterable[dict[str, Any]]) -> str:
    table = list(rows)
    lines = [table[0], ["---"] * len(table[0]), *(row.values() for row in table)]
    return "\n".join("| " + " | ".join(str(cell).replace("|", "\\|") for cell in line) + " |" for line in lines)


def show(values: Any, digits: int = 0) -> str:
    return ", ".join("–" if math.isinf(value) else f"{value:z.{digits}f}" for value in np.atleast_1d(values))


def reached(record: Record, for_good: bool) -> dict[str, float]:
    """The first evaluation at the task's goal; with `for_good`, the first after which none falls short."""
    goal = find_task(record.run.task).goal
    passed = [goal is not None and row["return"] >= goal for row in record.rows]
    return next((row for i, row in enumerate(record.rows) if (all(passed[i:]) if for_good else passed[i])), NEVER)


def median(records: list[Record], column: str, for_good: bool) -> float:
    return float(np.median([reached(record, for_good)[column] for record in records]))


def summary(values: list[float]) -> str:
    """The interquartile mean with a 95% bootstrap interval; under five seeds, the mean."""
    if len(values) < 5:
        return show(np.mean(values))
    resampled = trim_mean(np.random.default_rng(0).choice(values, (2_000, len(values))), 0.25, axis=1)
    return f"{show(trim_mean(values, 0.25))} [{show(np.percentile(resampled, [2.5, 97.5]))}]"


def beside_defaults(agents: Agents, names: Iterable[str]) -> Agents:
    """IRL's bare defaults, then those of `names` that ran, all cut to the shortest budget among them."""
    defaults = "irl-bare" if "irl-bare" in agents else "irl"
    chosen = {name: agents[name] for name in (defaults, *names) if name in agents}
    steps = min(record.run.steps for records in chosen.values() for record in records)
    return {name: [record.until(steps) for record in records] for name, records in chosen.items()}


def finals(records: list[Record]) -> pd.DataFrame:
    return pd.DataFrame(record.rows[-1] for record in records)


def learning(task: str, agents: Agents) -> str:
    """One row for each agent, and on a task without a goal one more where a long run passed `COMMON_STEPS`."""
    rows, listed = [], []
    for agent, records in agents.items():
        if find_task(task).goal is None and records[0].run.steps > COMMON_STEPS:
            listed.append((agent, [record.until(COMMON_STEPS) for record in records]))
        listed.append((agent, records))
    for agent, records in listed:
        final = finals(records)
        row = {"Agent": agent, "Budget": show(final["steps"].unique()), "Final return, by seed": show(final["return"])}
        row["IQM or mean"] = summary(list(final["return"]))
        if find_task(task).goal is None:
            row["Seconds"] = show(final["seconds"].median())
        else:
            row["Solved at step, by seed"] = show([reached(record, True)["steps"] for record in records])
            for name, for_good in {"Solved": True, "First touch": False}.items():
                row[f"{name}: step / s"] = (
                    f"{show(median(records, 'steps', for_good))} / {show(median(records, 'seconds', for_good), 1)}"
                )
        row["Roughness: training / evaluation"] = " / ".join(
            show(final[f"{name}_roughness"].mean(), 2) for name in ("training", "evaluation")
        )
        rows.append(row)
    return markdown(rows)


def against_sac(results: Results) -> str:
    """Means over seeds of the bare defaults and of SAC, at equal steps."""
    rows = []
    for task, agents in results.items():
        ours, theirs = (finals(records).mean() for records in beside_defaults(agents, ["sac"]).values())
        row = {"Task": task, "Steps": show(ours["steps"]), "Return: IRL, SAC": show([ours["return"], theirs["return"]])}
        for column in ("training_roughness", "evaluation_roughness", "seconds"):
            row[f"{column.replace('_', ' ').capitalize()}: SAC's over IRL's"] = f"{theirs[column] / ours[column]:.2f}x"
        rows.append(row)
    return markdown(rows)


def race(agents: Agents) -> str:
    """Each peer's first touch of the goal, against IRL's solving for good."""

    def roughness(name: str, steps: float) -> float:
        curves = (pd.DataFrame(record.rows) for record in agents[name])
        return float(np.mean([np.interp(steps, curve["steps"], curve["training_roughness"]) for curve in curves]))

    rows = []
    for name in (name for name in ("sac", "sbx-sac") if name in agents):
        row: dict[str, str] = {"Peer": name}
        for column in ("steps", "seconds"):
            row[f"{column.title()} to the goal"] = (
                f"{median(agents[name], column, False) / median(agents['irl'], column, True):.1f}x"
            )
        for steps in (1_500, agents[name][0].run.steps):
            row[f"Training roughness up to step {steps}"] = f"{roughness(name, steps) / roughness('irl', steps):.1f}x"
        rows.append(row)
    return markdown(rows)


def by_seed(table: pd.DataFrame, keys: list[str], digits: int = 0) -> str:
    """One row for each value of `keys`, with every seed's figure."""
    columns = [column for column in table if column not in [*keys, "seed"]]
    return markdown(
        dict(zip(keys, values, strict=True)) | {f"{column}, by seed": show(group[column], digits) for column in columns}
        for values, group in table.groupby(keys, sort=False)
    )


def throughput(table: pd.DataFrame) -> str:
    return plain(table.assign(**{f"{peer} over irl": table[peer] / table["irl"] for peer in ("sac", "sbx-sac")}), 2)


def plain(table: pd.DataFrame, digits: int = 1) -> str:
    return markdown(table.round(digits).astype(object).fillna("").to_dict("records"))
