"""A training run that can stop and go on as if it had not.

Its state is one file, `training.safetensors`, which is replaced whole or not at all. It has the
arrays under their dotted paths and, as metadata, "step" and "settings" (JSON).
"""

import argparse
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import checkpoint

import nuvec as mx
from nuvec.utils import tree_flatten


def add_options(parser: argparse.ArgumentParser, steps: int, report: int) -> None:
    for name, default, meaning in (
        ("steps", steps, "the last step"),
        ("report-every", report, "steps between lines of output"),
        ("save-every", 1000, "steps between checkpoints"),
    ):
        parser.add_argument(f"--{name}", type=checkpoint.positive, default=default, help=meaning)
    parser.add_argument("--output", type=Path, help="a folder for the result and the checkpoint")
    parser.add_argument("--resume", action="store_true", help="go on from --output's checkpoint")


def parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    options = parser.parse_args()
    if options.resume and not options.output:
        parser.error("--resume needs --output")
    return options


class Run:
    """Saves and restores the arrays of `state()`. A run goes on only with the same `settings`."""

    def __init__(
        self, options: argparse.Namespace, state: Callable[[], Any], settings: dict[str, Any]
    ) -> None:
        self.options, self.state, self.settings, self.done = options, state, settings, 0
        if options.output:
            options.output.mkdir(parents=True, exist_ok=True)
            self.path = options.output / "training.safetensors"
        if options.resume:
            self._restore()

    def _arrays(self) -> dict[str, mx.array]:
        return {path: a for path, a in tree_flatten(self.state()) if isinstance(a, mx.array)}

    def _restore(self) -> None:
        saved, metadata = mx.load(self.path, return_metadata=True)
        try:
            self.done, settings = int(metadata["step"]), dict(json.loads(metadata["settings"]))
        except (KeyError, TypeError, ValueError):
            raise ValueError(f"{self.path} is not the checkpoint of a training run.") from None
        for name, value in self.settings.items():
            if settings.get(name) != value:
                raise ValueError(
                    f"{self.path} has {name} {settings.get(name)}, and this run {value}."
                )
        arrays = self._arrays()
        # An optimizer's state in float32 may have been saved in 16 bits.
        kinds = [
            {path: (a.shape, a.dtype.kind) for path, a in some.items()} for some in (saved, arrays)
        ]
        if unlike := kinds[0].items() ^ kinds[1].items():
            raise ValueError(f"{self.path} is of another model: it differs in {min(dict(unlike))}.")
        for path, a in arrays.items():
            a[...] = saved[path]
        mx.eval(arrays)

    def steps(self) -> Iterator[int]:
        """The numbers of the steps that are left.

        The state is saved between them, and at the end.
        """
        options = self.options
        for number in range(self.done + 1, options.steps + 1):
            yield number
            due = number % options.save_every == 0 or number == options.steps
            if due and options.output and checkpoint.is_first_rank():
                metadata = {"step": str(number), "settings": json.dumps(self.settings)}
                mx.save_safetensors(self.path, self._arrays(), metadata)

    def reports(self, number: int) -> bool:
        return number in (1, self.options.steps) or number % self.options.report_every == 0
