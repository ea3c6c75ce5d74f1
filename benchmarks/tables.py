"""The report's tables, as Markdown."""

import math
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import bootstrap, trim_mean

from benchmarks.agents import IDLE
from benchmarks.records import Record
from benchmarks.suites import COMMON_STEPS
from benchmarks.tasks import Task, find_task

#: For each agent, one record a seed; and that for each task.
type Agents = dict[str, list[Record]]
type Results = dict[str, Agents]
#: Where roughness is compared in the race: IRL has solved the task by then.
EARLY_STEPS = 1_500
NEVER = {"steps": math.inf, "seconds": math.inf}


def markdown(rows: Iterable[dict[str, Any]]) -> str:
    table = pd.DataFrame(rows, dtype=object).fillna("").map(lambda cell: str(cell).replace("|", "\\|"))
    return table.to_markdown(index=False, disable_numparse=True)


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
    middle = partial(trim_mean, proportiontocut=0.25)
    interval = bootstrap([values], middle, n_resamples=2_000, method="percentile", rng=0).confidence_interval
    return f"{show(middle(values))} [{show(interval)}]"


def beside_defaults(agents: Agents, names: Iterable[str]) -> Agents:
    """The idle agent, IRL and those of `names` that ran, cut to the shortest budget among those that train."""
    chosen = {name: agents[name] for name in (IDLE, "irl", *names) if name in agents}
    steps = min(record.run.steps for name, records in chosen.items() if name != IDLE for record in records)
    cut = {name: [record.until(steps) for record in records] for name, records in chosen.items()}
    return {name: kept for name, records in cut.items() if (kept := [record for record in records if record.rows])}


def finals(records: list[Record]) -> pd.DataFrame:
    return pd.DataFrame(record.rows[-1] for record in records)


def learning(task: str, agents: Agents) -> str:
    """One row for each agent, and on a task without a goal one more for the seeds that went on past `COMMON_STEPS`."""
    plant, listed = find_task(task), []
    for agent, records in agents.items():
        longer = [record for record in records if plant.goal is None and record.run.steps > COMMON_STEPS]
        early = [record.until(COMMON_STEPS) for record in records] if longer else records
        listed += [(agent, [record for record in early if record.rows]), (agent, longer)]
    return markdown(_learning_row(plant, agent, records) for agent, records in listed if records)


def _learning_row(task: Task, agent: str, records: list[Record]) -> dict[str, str]:
    final = finals(records)

    def phases(name: str, digits: int) -> str:
        """The idle agent has no training."""
        columns = (f"{phase}_{name}" for phase in ("training", "evaluation"))
        return " / ".join(show(final[column].mean(), digits) if column in final else "–" for column in columns)

    row = {"Agent": agent, "Budget": show(final["steps"].unique()), "Final return, by seed": show(final["return"])}
    row["IQM or mean"] = summary(list(final["return"]))
    if task.goal is None:
        row["Seconds"] = show(final["seconds"].median())
    else:
        row["Solved at step, by seed"] = show([reached(record, True)["steps"] for record in records])
        for name, for_good in {"Solved": True, "First touch": False}.items():
            steps, seconds = (median(records, column, for_good) for column in ("steps", "seconds"))
            row[f"{name}: step / s"] = f"{show(steps)} / {show(seconds, 1)}"
    for name, digits in {**dict.fromkeys(task.readings, 1), "roughness": 2}.items():
        row[f"{name.replace('_', ' ').capitalize()}: training / evaluation"] = phases(name, digits)
    return row


def contenders(agents: Agents) -> list[str]:
    """The other learners that touch the goal on most seeds, those that need the fewest steps first."""
    steps = {name: median(records, "steps", False) for name, records in agents.items() if not name.startswith((IDLE, "irl"))}
    return sorted((name for name in steps if steps[name] < math.inf), key=lambda name: steps[name])


def race(agents: Agents) -> str:
    """Each contender's first touch of the goal, against IRL's solving for good."""

    def measure(name: str) -> dict[str, float]:
        curves = (pd.DataFrame(record.rows) for record in agents[name])
        roughness = np.mean([np.interp(EARLY_STEPS, curve["steps"], curve["training_roughness"]) for curve in curves])
        row = {f"{column.title()} to the goal": median(agents[name], column, name == "irl") for column in ("steps", "seconds")}
        return row | {f"Training roughness up to step {EARLY_STEPS}": float(roughness)}

    ours, rows = measure("irl"), []
    for name in ("irl", *contenders(agents)):
        row = {"Agent": name, "Seeds": str(len(agents[name]))}
        for digits, (column, value) in enumerate(measure(name).items()):
            comparable = name != "irl" and 0 < ours[column] < math.inf
            row[column] = show(value, digits) + (f" ({value / ours[column]:.1f}x)" if comparable else "")
        rows.append(row)
    return markdown(rows)


def by_seed(table: pd.DataFrame, keys: list[str], digits: int = 0) -> str:
    """One row for each value of `keys`, with every seed's figure."""
    columns = [column for column in table if column not in [*keys, "seed"]]
    return markdown(
        dict(zip(keys, values, strict=True)) | {f"{column}, by seed": show(group[column], digits) for column in columns}
        for values, group in table.groupby(keys, sort=False)
    )


def seconds(table: pd.DataFrame) -> str:
    """Each racer's seeds, and its median over that of IRL, which comes first."""
    rows = []
    for (task, threads), field in table.groupby(["task", "threads"], sort=False):
        medians = field.groupby("algorithm", sort=False)["seconds"].median()
        for name, seeds in field.groupby("algorithm", sort=False):
            row = {"Task": task, "Threads": threads, "Algorithm": name, "Steps, by seed": show(seeds["steps"])}
            row |= {"Seconds, by seed": show(seeds["seconds"], 1), "Median": show(medians[name], 1)}
            rows.append(row | {"Over IRL's": show(medians[name] / medians.iloc[0], 2) if medians.iloc[0] < math.inf else ""})
    return markdown(rows)


def chores(table: pd.DataFrame) -> str:
    sizes = table["transitions"].map("{:,}".format) + " rows of " + table["dimensions"].astype(str)
    return plain(table.assign(size=sizes).pivot_table("seconds", "call", "size", sort=False).reset_index(), 2)


def throughput(table: pd.DataFrame) -> str:
    return plain(table.assign(**{f"{peer} over irl": table[peer] / table["irl"] for peer in ("sac", "sbx-sac")}), 2)


def plain(table: pd.DataFrame, digits: int = 1) -> str:
    return markdown(table.round(digits).to_dict("records"))
