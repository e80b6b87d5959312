"""Runs a command on the simulated GPU: `python -m tests.simulator COMMAND...`."""

import argparse
import os

from . import environment


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m tests.simulator", description="Run a command on the simulated GPU."
    )
    parser.add_argument("--devices", type=int, default=2, help="how many devices (default: 2)")
    parser.add_argument("--capability", type=float, default=9.0, help="for example 8.6")
    parser.add_argument("--no-cutensor", action="store_true", help="leave cuTENSOR out")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if not options.command:
        parser.error("name a command to run")
    capability = divmod(round(options.capability * 10), 10)
    variables = os.environ | environment(
        devices=options.devices, capability=capability, cutensor=not options.no_cutensor
    )
    try:
        os.execvpe(options.command[0], options.command, variables)
    except OSError as error:
        parser.error(f"cannot run {options.command[0]}: {error.strerror}")


if __name__ == "__main__":
    main()
