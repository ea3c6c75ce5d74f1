"""The rl-zoo3 commands, with their own flags and with `irl` as the default algorithm."""

import argparse
import runpy
import sys
from importlib.util import find_spec

from sb3_irl.zoo import register

#: Each command's module, and the flags put before the user's, which override them.
COMMANDS = {
    "train": ("rl_zoo3.train", ["--algo", "irl"]),
    "enjoy": ("rl_zoo3.enjoy", ["--algo", "irl", "--folder", "logs"]),
    "record_video": ("rl_zoo3.record_video", ["--algo", "irl", "--folder", "logs"]),
    "plot_train": ("rl_zoo3.plots.plot_train", ["--algo", "irl", "--exp-folder", "logs"]),
    "all_plots": ("rl_zoo3.plots.all_plots", ["--algos", "irl", "--exp-folders", "logs"]),
    "plot_from_file": ("rl_zoo3.plots.plot_from_file", []),
    "export": ("sb3_irl.zoo.export", []),
}


def main() -> None:
    parser = argparse.ArgumentParser("sb3-irl", description=__doc__, epilog="Try `sb3-irl train --help`.")
    parser.add_argument("command", choices=COMMANDS)
    module, defaults = COMMANDS[parser.parse_args(sys.argv[1:2]).command]
    if not find_spec("rl_zoo3"):
        parser.error('this command needs the zoo extra: pip install ".[zoo]" in a clone of sb3-irl')
    register()
    sys.argv = [f"sb3-irl {sys.argv[1]}", *defaults, *sys.argv[2:]]
    runpy.run_module(module, run_name="__main__")
