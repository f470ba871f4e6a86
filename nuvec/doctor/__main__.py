"""What nuvec finds on this machine, and whether it computes correctly."""

import argparse
import sys
from pathlib import Path

import nuvec as mx
from nuvec.doctor import report


def main(gpu: mx.Device, arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m nuvec.doctor", description=__doc__)
    parser.add_argument(
        "--full",
        action="store_true",
        help="also compile every kernel, go on past crashes, take timings and write a report",
    )
    parser.add_argument("--report", type=Path, default="nuvec-doctor.txt", help="--full's file")
    options = parser.parse_args(arguments)
    if not options.full:
        if failures := report.write(gpu, False, lambda line: print(line, flush=True)):
            print("Please run it again with --full, and attach its report to a bug.")
        return int(failures > 0)
    try:
        file = options.report.open("w", encoding="utf-8")
    except OSError as error:
        parser.error(f"cannot write {options.report}: {error.strerror}")

    def say(line: str) -> None:
        for stream in (file, sys.stdout):
            print(line, file=stream, flush=True)

    with file:
        failures = report.write(gpu, True, say)
    print(f"The report is in {options.report}.")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(mx.Device(mx.gpu), sys.argv[1:]))
