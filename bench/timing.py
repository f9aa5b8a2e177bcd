"""How things are timed."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

import jaxail as jx

JAXAIL = [sys.executable, "-m", "jaxail"]


class Timing(NamedTuple):
    result: Any
    first: float
    """Seconds for the first call, compilation included."""
    warm: float
    """The median of the later calls."""


def configure() -> None:
    """Turn on the tuned path, unless the command line has --plain. Nothing is cached on disk."""
    if "--plain" not in sys.argv:
        jx.configure(cache=False)


def timed(call: Callable[[], Any], seconds: float = 0.5, repeats: int = 3) -> Timing:
    times: list[float] = []
    while len(times) <= repeats or sum(times[1:]) < seconds:
        start = time.perf_counter()
        result = jax.block_until_ready(call())
        times.append(time.perf_counter() - start)
    return Timing(result, times[0], statistics.median(times[1:]))


def once(call: Callable[[], Any]) -> Timing:
    """For a slow peer that has nothing to warm up."""
    start = time.perf_counter()
    result, seconds = call(), time.perf_counter() - start
    return Timing(result, seconds, seconds)


def process(command: list[Any], **environment: str) -> tuple[float, float, str]:
    """The seconds and peak megabytes of a command, and what it printed."""
    start = time.perf_counter()
    child = subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | environment
    )
    printed = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, command
    return time.perf_counter() - start, usage.ru_maxrss / 1024, printed


def row(*cells: Any) -> None:
    """Print a row of a Markdown table."""
    print(
        "|",
        " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells),
        "|",
        flush=True,
    )
