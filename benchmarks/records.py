"""The result file: a few `# name: JSON` lines, then one CSV row for each evaluation."""

import csv
import io
import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from sb3_irl.files import atomic_file

RESULTS = Path(__file__).parent / "results"


@dataclass(frozen=True)
class Run:
    task: str
    agent: str
    seed: int
    steps: int

    def path(self, folder: Path, suffix: str = ".csv") -> Path:
        return folder / self.task / f"{self.agent}_{self.seed}{suffix}"

    def is_finished(self, folder: Path) -> bool:
        return self.path(folder).exists() and Record.read(self.path(folder)).run.steps >= self.steps


@dataclass(frozen=True)
class Record:
    run: Run
    notes: dict[str, Any]
    rows: list[dict[str, float]]

    def until(self, steps: int) -> Record:
        """The record as it stood after so many steps."""
        run = replace(self.run, steps=min(steps, self.run.steps))
        return Record(run, self.notes, [row for row in self.rows if row["steps"] <= steps])

    def write(self, folder: Path) -> None:
        """A kill leaves a whole file or none."""
        text = io.StringIO()
        for name, value in {"run": asdict(self.run), **self.notes}.items():
            text.write(f"# {name}: {json.dumps(value, separators=(',', ':'))}\n")
        writer = csv.DictWriter(text, list(self.rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows({name: round(value, 4) for name, value in row.items()} for row in self.rows)
        with atomic_file(self.run.path(folder)) as file:
            file.write(text.getvalue().encode())

    @classmethod
    def read(cls, path: Path) -> Record:
        lines = path.read_text().splitlines()
        pairs = (line[2:].split(": ", 1) for line in lines if line.startswith("#"))
        notes = {name: json.loads(value) for name, value in pairs}
        table = csv.DictReader(line for line in lines if not line.startswith("#"))
        return cls(Run(**notes.pop("run")), notes, [{name: float(row[name]) for name in row} for row in table])
