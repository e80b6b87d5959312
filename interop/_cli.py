"""The `adapter` command."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence

import adapter as ad

from . import _bench, _check, _info
from ._bench import command


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if words[:2] in (["bench", "compare"], ["bench", "report"]):
        words[:2] = [" ".join(words[:2])]
    if isinstance(sys.stdout, io.TextIOWrapper):  # A user's label may not fit the locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = _parser().parse_args(words)
    try:
        if arguments.command == "info":
            _info.show()
            return 0
        if arguments.command == "check":
            return 0 if _check.run(arguments.device, arguments.quick) else 1
        return 0 if arguments.run(arguments) else 1
    except BrokenPipeError:  # Its reader has seen enough. Python's last flush must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ad.VendorError, _bench.BenchError, ValueError, OSError, MemoryError) as error:
        print(f"adapter {arguments.command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="adapter", description=ad.__doc__.partition("\n")[0])
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands.add_parser("info", help="show the backends, or why one is unavailable")

    check = commands.add_parser("check", help="test each backend against float64 formulas")
    check.add_argument(
        "--device", type=_device, help="test only this one, and fail if it is missing"
    )
    check.add_argument("--quick", action="store_true", help="each case in one dtype, not in three")

    command.add_commands(commands, _device)
    return parser


def _device(name: str) -> ad.Device:
    try:
        return ad.Device(name)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
