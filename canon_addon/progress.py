"""Long-running work as generators, which yield to let Blender process events. Closing one cancels the work."""

import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

POLL_INTERVAL_SECONDS = 0.005  # short compared with any engine request

Result = TypeVar("Result")


@dataclass(frozen=True)
class ProgressUpdate:
    """The label and the fill (0 to 1) of a progress bar."""

    text: str
    fraction: float = 0.0


Steps: TypeAlias = Generator[ProgressUpdate, None, Result]


def run_to_completion(steps: Steps[Result]) -> Result:
    """Run `steps` synchronously and return its result."""
    with closing(steps):
        while True:
            try:
                next(steps)
            except StopIteration as stop:
                return stop.value
            time.sleep(POLL_INTERVAL_SECONDS)
