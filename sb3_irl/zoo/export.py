"""Export a zoo run's controller as ONNX, as C, or in its own format if the name ends in .safetensors."""

import argparse
from pathlib import Path

from huggingface_sb3 import EnvironmentName
from rl_zoo3.utils import get_model_path

from sb3_irl.irl import IRL


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algo", choices=["irl"])
    parser.add_argument("--env", type=EnvironmentName, required=True, help="environment id")
    parser.add_argument("-f", "--folder", default="logs", help="log folder (default: %(default)s)")
    parser.add_argument("--exp-id", type=int, default=0, help="experiment number (default: the latest)")
    parser.add_argument("--load-best", action="store_true", help="the best model in place of the final one")
    parser.add_argument("--load-checkpoint", type=int, help="the checkpoint at this many steps")
    parser.add_argument("--load-last-checkpoint", action="store_true", help="the last checkpoint")
    parser.add_argument("--dt", type=float, help="seconds between calls (default: as trained)")
    parser.add_argument("--delay", type=int, help="the plant's delay in steps (default: as trained)")
    parser.add_argument("--max-rate", type=float, nargs="+", help="action units a second; one value, or one a dimension")
    parser.add_argument("--max-age", type=int, help="by how many steps a reading may be late (default: as trained)")
    parser.add_argument("--c", action="store_true", help="write irl.h and irl.c to a folder")
    parser.add_argument("--opset", type=int, help="the ONNX opset")
    parser.add_argument("-o", "--output", type=Path, help="the file or folder to write (default: beside the model)")
    args = parser.parse_args()
    is_onnx = not args.c and (args.output is None or args.output.suffix.lower() != ".safetensors")
    if args.opset is not None and not is_onnx:
        parser.error("--opset is for ONNX alone")
    options = {} if args.opset is None else {"opset": args.opset}
    try:
        choice = args.load_best, args.load_checkpoint, args.load_last_checkpoint
        _, path, _ = get_model_path(args.exp_id, args.folder, "irl", args.env, *choice)
        controller = IRL.load(path, device="cpu", buffer_size=1).controller(args.dt, args.delay, args.max_rate, args.max_age)
        output = args.output or (Path(path).with_name("c") if args.c else Path(path).with_suffix(".onnx"))
        if args.c:
            controller.export_c(output)
        elif is_onnx:
            controller.export_onnx(output, **options)
        else:
            controller.save(output)
    except (AssertionError, ImportError, OSError, ValueError) as error:
        parser.error(str(error))
    print(f"Wrote {output}: dt={controller.dt:g} s, delay={controller.delay} steps, max_rate={controller.max_rate}")


if __name__ == "__main__":
    main()
