"""How time and memory are measured. Memory is read from Linux's /proc."""

import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jaxail as jx

JAXAIL = [sys.executable, "-m", "jaxail"]
PLAIN = [word for word in sys.argv if word == "--plain"]


class Timing(NamedTuple):
    result: Any
    first: float
    """Seconds for the first call, compilation included."""
    warm: float
    """The median of the later calls."""
    peak: float
    """The most megabytes by which the process grew during the first call."""


def configure(cores: int | None = None) -> None:
    """Turn on the tuned path, unless the command line has --plain. Nothing is cached on disk."""
    if not PLAIN:
        jx.configure(cores=cores, cache=False)


def timed(call: Callable[[], Any], seconds: float = 0.3, repeats: int = 3) -> Timing:
    """Call once, then `repeats` times or for `seconds`, whichever is longer."""
    from jax import block_until_ready  # A child's peak memory starts at its parent's size.

    def clocked() -> tuple[Any, float]:
        start = time.perf_counter()
        return block_until_ready(call()), time.perf_counter() - start

    Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
    before = _peak()
    (result, first), peak, times = clocked(), max(_peak() - before, 0.0), []
    while len(times) < repeats or (times and sum(times) < seconds):
        times.append(clocked()[1])
    return Timing(result, first, statistics.median(times or [first]), peak)


def once(call: Callable[[], Any]) -> Timing:
    """For a slow peer that has nothing to warm up."""
    return timed(call, repeats=0)


def _peak() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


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

    def text(cell: Any) -> str:
        if not isinstance(cell, float):
            return str(cell)
        return f"{cell:,.0f}" if cell >= 100 else f"{cell:.3g}"

    print(f"| {' | '.join(map(text, cells))} |", flush=True)
