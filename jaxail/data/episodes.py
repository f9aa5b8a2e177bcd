"""Episodes that come as sequences, from Minari or from lists, laid out as a table."""

import re
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxail.data.labels import plain
from jaxail.errors import InputError

_MINARI_ID = re.compile(r"([\w-]+/)*[\w.-]+-v\d+")


def is_minari(source: Any) -> bool:
    """Whether this is a Minari data set, its folder, or its id."""
    if not isinstance(source, str | PathLike):
        return hasattr(source, "iterate_episodes")
    if Path(source).exists():
        return _minari_folder(Path(source)) is not None
    return bool(_MINARI_ID.fullmatch(str(source)))


def _minari_folder(path: Path) -> Path | None:
    return next((p for p in (path / "data", path) if (p / "metadata.json").is_file()), None)


def from_minari(source: Any) -> pd.DataFrame:
    if isinstance(source, str | PathLike):
        try:
            import minari

            folder = _minari_folder(Path(source))
            source = minari.MinariDataset(folder) if folder else minari.load_dataset(str(source))
        except (ImportError, OSError, ValueError) as error:
            raise InputError(
                f"Cannot open it as a Minari data set ({error}). It must be on this machine, "
                'with Minari installed: pip install "jaxail[minari]"'
            ) from None
    return from_sequences(
        (_steps(episode.observations), _steps(episode.actions), episode.terminations[-1:].any())
        for episode in source.iterate_episodes()
    )


def _steps(values: Any) -> Any:
    """Minari keeps a Tuple or Dict space as one array for each part."""
    if isinstance(values, Mapping):
        values = tuple(values[name] for name in sorted(values))
    return list(zip(*map(_steps, values), strict=True)) if isinstance(values, tuple) else values


def from_sequences(episodes: Iterable[Any]) -> pd.DataFrame:
    """A row for each state of episodes like (states, actions) or (states, actions, ended)."""
    states, actions, lengths, endings = [], [], [], []
    for number, episode in enumerate(episodes):
        visited, taken, ended = _parts(number, episode)
        if len(visited) - len(taken) not in (0, 1):
            raise InputError(
                f"Episode {number} has {len(visited)} states and {len(taken)} actions. "
                "Give a state for each action, and the final state if you have it."
            )
        if any(gaps := [action is None for action in taken[: len(visited) - 1]]):
            raise InputError(
                f"Episode {number} has no action at step {gaps.index(True)}. Give one."
            )
        states += visited
        actions += taken + [None] * (len(visited) - len(taken))
        lengths.append(len(visited))
        endings += [False] * (len(visited) - 1) + [ended] * bool(visited)
    return pd.DataFrame(
        {
            "episode": np.repeat(np.arange(len(lengths)), lengths),
            "state": pd.Series(states, dtype=object),
            "action": pd.Series(actions, dtype=object),
            "terminated": np.array(endings, bool),
        }
    )


def _parts(number: int, episode: Any) -> tuple[list[Any], list[Any], bool]:
    if hasattr(episode, "acts"):  # The trajectories of the package `imitation`.
        episode = episode.obs, episode.acts, episode.terminal
    shaped = isinstance(episode, list | tuple) and len(episode) in (2, 3)
    if not shaped or any(isinstance(x, str) or not hasattr(x, "__len__") for x in episode[:2]):
        raise InputError(
            f"Episode {number} is not (states, actions) or (states, actions, ended). "
            "To pair two lists of sequences, pass zip(states, actions)."
        )
    ended = plain(episode[2]) if len(episode) == 3 else False
    if ended not in (True, False):
        raise InputError(f"The third part of episode {number} must be True if it ended, or False.")
    visited, taken = (x.tolist() if hasattr(x, "tolist") else list(x) for x in episode[:2])
    return visited, taken, bool(ended)
