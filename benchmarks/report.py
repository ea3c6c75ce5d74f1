"""Turn a folder of results into `results.md` and its pictures. Sections without results are left out."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from benchmarks import figures, tables
from benchmarks.agents import AGENTS
from benchmarks.records import RESULTS, Record
from benchmarks.suites import CLASSIC, LOCOMOTION, PENDULUM
from benchmarks.tasks import TASKS, find_task

INTRODUCTION = """# Results

Written by `python -m benchmarks.report` from the result files; `benchmarks.md` gives the method.
Curves show the mean and one standard deviation over seeds, and dotted lines the goal. In tables, "solved" is the
first evaluation after which none misses the goal and "first touch" the first that meets it; both are medians over
seeds, in steps and in seconds. A dash is never, within the budget. Brackets hold a 95% bootstrap interval."""

#: Each study's heading, table and picture.
STUDIES = {
    "continuity": ("Increment size against dt", None, figures.continuity),
    "delay": ("Delay added after training", lambda table: tables.by_seed(table, ["task", "delay"]), figures.delay),
    "frequency": ("A controller at another rate", lambda table: tables.by_seed(table, ["hertz"]), figures.frequency),
    "coverage": ("Coverage of the forecast's spread", lambda table: tables.by_seed(table, ["task", "horizon"], 2), None),
    "latency": ("Latency", tables.plain, figures.latency),
    "throughput": ("Milliseconds a training step", tables.plain, None),
    "floor": ("An update beside its matrix products", lambda table: tables.plain(table, 2), None),
    "startup": ("Start-up", tables.plain, None),
    "scaling": ("Memory and buffer size", tables.plain, None),
}


def load(folder: Path) -> tables.Results:
    results: tables.Results = {}
    records = [Record.read(path) for path in folder.glob("*/**/*.csv")]
    for record in sorted(records, key=lambda record: (list(AGENTS).index(record.run.agent), record.run.seed)):
        results.setdefault(record.run.task, {}).setdefault(record.run.agent, []).append(record)
    return results


def sections(folder: Path) -> Iterator[str | tuple[str, Figure]]:
    """The page's text, and its pictures with their names."""
    results = load(folder)
    yield INTRODUCTION
    if "irl" in results.get(PENDULUM, {}) and results[PENDULUM].keys() & {"sac", "sbx-sac"}:
        yield "## The race on Pendulum\n\nEach peer's figure over IRL's. A peer need only touch the goal; IRL must stay there."
        yield tables.race(results[PENDULUM])
        yield "race", figures.race(results, PENDULUM)
    groups = {
        ("classic", "Classic control: the paper's Figure 3"): list(CLASSIC),
        ("hardware", "Training under a rate limit, a delay or a high rate"): [task for task in TASKS if task not in CLASSIC],
        ("locomotion", "Locomotion"): list(LOCOMOTION),
        ("other", "Other tasks"): sorted(results.keys() - TASKS - set(LOCOMOTION)),
    }
    for (name, title), listed in groups.items():
        if tasks := [task for task in listed if task in results]:
            yield f"## {title}"
            yield name, figures.learning_curves(results, tasks)
        for task in tasks:
            goal = find_task(task).goal
            yield f"### {task}" + (f" (goal {goal:g})" if goal is not None else "")
            yield tables.learning(task, results[task])
            if results[task].keys() >= set(figures.SWEEP):
                yield f"trade-off-{task}", figures.trade_off(results, task)
    if "irl" in results.get(PENDULUM, {}):
        yield "## Action traces"
        yield "traces", figures.traces(results, PENDULUM)
    for name, (title, tabulate, draw) in STUDIES.items():
        if (path := folder / f"{name}.csv").exists():
            table = pd.read_csv(path)
            yield f"## {title}"
            if draw:
                yield name, draw(table)
            if tabulate:
                yield tabulate(table)


def write(results: Path, out: Path) -> None:
    (out / "img").mkdir(parents=True, exist_ok=True)
    page = []
    for part in sections(results):
        if isinstance(part, tuple):
            name, figure = part
            figure.savefig(out / "img" / f"{name}.png", dpi=90)
            part = f"![{name}](img/{name}.png)"
        page.append(part)
    (out / "results.md").write_text("\n\n".join(page) + "\n", encoding="utf-8")
    print(f"Wrote {out / 'results.md'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="?", type=Path, help="a folder of results (default: the committed ones, into docs/)")
    folder = parser.parse_args().results
    if folder and not folder.is_dir():
        parser.error(f"{folder} is not a folder")
    write(folder or RESULTS, folder or RESULTS.parents[1] / "docs")


if __name__ == "__main__":
    main()
