"""Turn a folder of results into `results.md` and its pictures. Sections without results are left out."""

import argparse
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from benchmarks import figures, leaders, tables
from benchmarks.agents import ABLATIONS, AGENTS, IDLE, RIVAL, RIVALS, SWEEP
from benchmarks.records import RESULTS, Record
from benchmarks.suites import CLASSIC, CONTROL_SUITE, HARDWARE, HELD_OUT, LOCOMOTION, PENDULUM, SENSORS, SET_POINTS
from benchmarks.tasks import find_task
from sb3_irl import __version__

#: Text, and pictures with their names.
type Page = Iterator[str | tuple[str, Figure]]

INTRODUCTION = """# Results

Written by `python -m benchmarks.report` from the result files; `benchmarks.md` gives the method.
`irl` is the bare defaults, `idle` the action nearest zero, and `sac-categorical` a small SAC with a normalised,
categorical critic. Curves show the mean and one standard deviation over seeds. In tables, "solved" is the
first evaluation after which none misses the goal and "first touch" the first that meets it; both are medians over
seeds, in steps and in seconds. A dash is never, within the budget. Brackets hold a 95% bootstrap interval."""

#: Each study's heading, table and picture.
STUDIES = {
    "continuity": ("Increment size against dt", None, figures.continuity),
    "delay": ("Delay added after training", lambda table: tables.by_seed(table, ["task", "delay"]), figures.delay),
    "wifi": ("Late and lost readings, with no retraining", lambda table: tables.by_seed(table, ["task"]), None),
    "mass": ("A delay of 3 on a plant of another mass", lambda table: tables.by_seed(table, ["mass"]), None),
    "step_response": ("Step responses beside a tuned PI controller", None, figures.step_response),
    "logs": ("Learning on the machine", lambda table: tables.by_seed(table, ["start"]), None),
    "hopper_logs": ("Hopper from a mediocre policy's logs", lambda table: tables.by_seed(table, ["start"]), None),
    "guide": ("Under a guide that holds the wrong set point", lambda table: tables.by_seed(table, ["start"]), None),
    "real_time": ("Pendulum at 200 Hz, in real time", tables.plain, None),
    "c_export": ("The C export", tables.plain, None),
    "sprint": ("Seconds to Pendulum's goal, beside RLtools", tables.seconds, None),
    "goals": ("Seconds to other goals", tables.seconds, None),
    "parallel": ("Many environments at once", tables.seconds, None),
    "frequency": ("A controller at another rate", lambda table: tables.by_seed(table, ["hertz"]), figures.frequency),
    "coverage": ("Coverage of the forecast's spread", lambda table: tables.by_seed(table, ["task", "horizon"], 2), None),
    "latency": ("Latency", tables.plain, figures.latency),
    "throughput": ("Milliseconds a training step", tables.throughput, None),
    "floor": ("An update beside its matrix products", lambda table: tables.plain(table, 2), None),
    "chores": ("Seconds for the calls around training", tables.chores, None),
    "startup": ("Start-up", tables.plain, None),
    "scaling": ("Memory and buffer size", tables.plain, None),
}


def load(folder: Path) -> tables.Results:
    results: tables.Results = {}
    records = [Record.read(path) for path in folder.glob("*/**/*.csv")]
    for record in sorted(records, key=lambda record: (list(AGENTS).index(record.run.agent), record.run.seed)):
        results.setdefault(record.run.task, {}).setdefault(record.run.agent, []).append(record)
    return results


def _versions(results: tables.Results) -> str:
    """Which of the package's own rows come from another version of it. Results of 0.2.0 do not say."""
    older = {
        f"`{record.run.agent}` on {task} ({version})": None
        for task, agents in sorted(results.items())
        for record in chain.from_iterable(agents.values())
        if record.run.agent.startswith("irl")
        and (version := record.notes.get("versions", {}).get("sb3-irl", "0.2.0")) != __version__
    }
    return f"IRL's rows are of version {__version__}" + (f", but for {', '.join(older)}." if older else ".")


def _leaders(results: tables.Results) -> Page:
    for title, tabulate in {
        "DeepMind Control, at 50,000 decisions": leaders.control_suite,
        "MuJoCo, at 50,000 steps": leaders.mujoco,
        "MuJoCo, at 300,000 steps": leaders.long_runs,
    }.items():
        if table := tabulate(results):
            yield f"## {title}"
            yield table


def _race(results: tables.Results) -> Page:
    agents = results.get(PENDULUM, {})
    if "irl" in agents and tables.contenders(agents):
        yield "## The race on Pendulum"
        yield "Every peer that gets there, with its figures over IRL's. A peer need only touch the goal; IRL must stay."
        yield tables.race(agents)
        yield "race", figures.race(PENDULUM, agents)


def _task_table(task: str, agents: tables.Agents) -> Page:
    goal = find_task(task).goal
    yield f"### {task}" + (f" (goal {goal:g})" if goal is not None else "")
    yield tables.learning(task, agents)


def _learning(results: tables.Results) -> Page:
    """Every task on which something was trained, without the agents that `_variants` shows."""
    names = [name for name in AGENTS if name not in (*ABLATIONS, *SWEEP, *RIVALS)]
    results = {task: {name: agents[name] for name in names if name in agents} for task, agents in results.items()}
    trained = {task for task, agents in results.items() if agents.keys() - {IDLE}}
    groups = {
        ("control-suite", "DeepMind Control, task by task"): CONTROL_SUITE,
        ("locomotion", "Locomotion"): LOCOMOTION,
        ("classic", "Classic control: the paper's Figure 3"): CLASSIC,
        ("hardware", "Training under a rate limit, a delay or a high rate"): HARDWARE,
        ("sensors", "Real sensors"): SENSORS,
        ("set-points", "Set points and constraints"): SET_POINTS,
        ("held-out", "Held-out tasks"): HELD_OUT,
    }
    others = sorted(trained.difference(*groups.values()))
    for (name, title), listed in (*groups.items(), (("other", "Other tasks"), others)):
        if tasks := [task for task in listed if task in trained]:
            yield f"## {title}"
            yield name, (figures.one_against_one if listed is CLASSIC else figures.learning_curves)(results, tasks)
        for task in tasks:
            yield from _task_table(task, results[task])


def _variants(results: tables.Results) -> Page:
    if tasks := [task for task in sorted(results) if results[task].keys() & {*SWEEP, *RIVALS} - {*ABLATIONS}]:
        yield "## Return against roughness"
    for task in tasks:
        agents = tables.beside_defaults(results[task], [*SWEEP, RIVAL, "sac", *RIVALS])
        yield from _task_table(task, agents)
        yield f"trade-off-{task}", figures.trade_off(task, agents)
    if tasks := [task for task in sorted(results) if results[task].keys() & {*ABLATIONS}]:
        yield "## Ablations"
    for task in tasks:
        yield from _task_table(task, tables.beside_defaults(results[task], [*ABLATIONS, RIVAL, "sac-fair"]))


def _studies(folder: Path) -> Page:
    for name, (title, tabulate, draw) in STUDIES.items():
        if (path := folder / f"{name}.csv").exists():
            table = pd.read_csv(path)
            yield f"## {title}"
            if draw:
                yield name, draw(table)
            if tabulate:
                yield tabulate(table)


def sections(folder: Path) -> Page:
    results = load(folder)
    yield INTRODUCTION
    yield _versions(results)
    for part in (_leaders, _race, _learning, _variants):
        yield from part(results)
    if "irl" in results.get(PENDULUM, {}):
        yield "## Action traces"
        yield "traces", figures.traces(results, PENDULUM)
    yield from _studies(folder)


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
