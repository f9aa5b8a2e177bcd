"""Process-wide settings that make the kernels fast. Nothing here runs on import."""

import os
import warnings
from pathlib import Path

import jax

from jaxail.core import checks

_EXTRA_OPTIONS = "--xla_backend_extra_options="
# Compiles each loop to one function, where XLA would dispatch its small operations one by one.
_WHOLE_LOOPS = "xla_cpu_small_while_loop_byte_threshold"
# Such a loop runs on one core. One that touches more memory per pass gains more from several.
_SMALL_LOOP_BYTES = 3_000_000


def configure(*, cores: int | None = None, cache: bool = True) -> None:
    """Use one device per CPU core, compile loops whole, and keep compiled kernels on disk.

    Call this before JAX first computes anything. Settings of your own, in `XLA_FLAGS` or JAX's
    configuration, are kept.

    Args:
        cores: the number of CPU devices. The default is every core that the process may use.
        cache: whether to keep compiled kernels in the user's cache folder.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    if _WHOLE_LOOPS not in flags:
        option = f"{_EXTRA_OPTIONS}{_WHOLE_LOOPS}={_SMALL_LOOP_BYTES}"
        # XLA reads only the last use of this flag, so join the user's list if there is one.
        joined = flags.replace(_EXTRA_OPTIONS, f"{option},")
        os.environ["XLA_FLAGS"] = joined if joined != flags else f"{flags} {option}".strip()

    if cache and not jax.config.values["jax_compilation_cache_dir"]:
        # Whoever can write to the cache can run code, so it is never a shared folder.
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jaxail")
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

    if cores is not None:
        checks.number("cores", cores, low=1, whole=True)
    elif jax.config.values["jax_num_cpu_devices"] > 0 or "host_platform_device_count" in flags:
        return
    try:
        jax.config.update("jax_num_cpu_devices", cores or _usable_cores())
    except RuntimeError:
        warnings.warn(
            "JAX has already started, so sweeps will use one core and slower loops. "
            "Call jaxail.configure() before any computation.",
            stacklevel=2,
        )


def _usable_cores() -> int:
    # The affinity mask is how Slurm, containers and `taskset` hand out cores.
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
