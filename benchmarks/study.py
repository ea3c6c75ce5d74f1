"""Run the measurements that are not learning curves. Each writes one CSV file. Time on an idle machine."""

import argparse
from pathlib import Path

import pandas as pd
import torch

from benchmarks.studies import cost, deployment, machine, races

STUDIES = {
    study.__name__: study
    for study in (
        deployment.continuity,
        deployment.delay,
        deployment.frequency,
        deployment.coverage,
        deployment.wifi,
        deployment.mass,
        deployment.step_response,
        machine.logs,
        machine.hopper_logs,
        machine.guide,
        machine.real_time,
        races.sprint,
        races.goals,
        races.parallel,
        cost.latency,
        cost.c_export,
        cost.scaling,
        cost.throughput,
        cost.floor,
        cost.chores,
        cost.startup,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="+", choices=STUDIES)
    parser.add_argument("--models", type=Path, default=Path("models"), help="where benchmarks.run kept the models")
    parser.add_argument("--out", type=Path, default=Path("runs"), help="folder of results (default: %(default)s)")
    args = parser.parse_args()
    torch.set_num_threads(1)
    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.studies:
        table = pd.DataFrame(STUDIES[name](args.models)).round(4)
        table.to_csv(args.out / f"{name}.csv", index=False)
        print(table.to_string(index=False))


if __name__ == "__main__":
    main()
