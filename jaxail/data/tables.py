"""Find the wanted columns in a DataFrame, a Parquet file or a CSV file, and read only those."""

import csv
import itertools
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv
from pyarrow import parquet

from jaxail.errors import InputError, check_names

Roles = dict[str, list[str]]
"""The columns that play each role, such as "state"."""

Chosen = Mapping[str, str | Sequence[str] | None]

# For each role, the names that are found unaided. An earlier group wins over a later one.
USUAL_NAMES = {
    "episode": (
        "episode episodeid episodeindex ep epid epsid trajectory trajectoryid traj trajid",
        "session sessionid run runid rollout trial trialid game gameid stayid icustayid caseid",
        "id individual subject subjectid patient patientid user userid customer customerid "
        "product productid unit unitid agentid busid firmid",
    ),
    "step": ("step stepid stepindex timestep t h", "period time timestamp datetime date turn"),
    "state": ("state stateid", "observation observations obs states s"),
    "action": ("action actionid", "actions act a choice decision"),
    "next_state": ("nextstate nextobservation nextobservations nextobs",),
    "terminated": ("terminated terminations terminal terminals isterminal ended", "done dones"),
    "truncated": ("truncated truncations timeout timeouts",),
}

NO_ROWS = "It has no rows of data. Give at least one."

_TITLE_LINES = 100


@dataclass(frozen=True)
class Table:
    """Columns of cells. The index holds the number by which a message names each row."""

    cells: pd.DataFrame
    roles: Roles
    unused: list[str]
    from_text: bool = False
    decimal_comma: bool = False

    def refuse(self, bad: np.ndarray, problem: Callable[[int], str]) -> None:
        """Raise for the first row that is `bad`, with what `problem` says about its position."""
        if bad.any():
            position = int(bad.argmax())
            raise InputError(f"Row {self.cells.index[position]} {problem(position)}")


def read_table(
    source: Any, chosen: Chosen, needed: Sequence[str], *, rest: bool = False, encoding: str | None
) -> Table:
    """Read the columns for the roles in `chosen`, where None means the usual names.

    Args:
        needed: the roles that must be found.
        rest: whether to read the unused columns too.
    """

    def select(header: Sequence[str]) -> tuple[Roles, list[str], list[str]]:
        roles = _assign(header, chosen, needed)
        used = list(dict.fromkeys(itertools.chain(*roles.values())))
        unused = [name for name in header if name not in used and _key(name)]
        return roles, unused, used + unused * rest

    if isinstance(source, pd.DataFrame):
        levels = [name for name in source.index.names if name and name not in source.columns]
        frame = (source.reset_index(levels) if levels else source).rename(columns=str)
        roles, unused, wanted = select(list(frame.columns))
        return Table(pd.DataFrame(frame[wanted]), roles, unused)
    path = Path(source).expanduser()
    try:
        if path.suffix.lower() not in (".parquet", ".pq"):
            return _read_csv(path, select, encoding)
        roles, unused, wanted = select(parquet.ParquetDataset(path).schema.names)
        frame = parquet.read_table(path, columns=wanted).to_pandas(
            ignore_metadata=True, integer_object_nulls=True
        )
        return Table(frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), roles, unused)
    except (OSError, LookupError, UnicodeError, csv.Error, pa.ArrowException) as error:
        raise InputError(
            f"Cannot read it ({error}). Give a Parquet or CSV file, and name the encoding of one "
            "that is not in Unicode, as in --encoding cp1252."
        ) from None


def _read_csv(path: Path, select: Callable[..., Any], encoding: str | None) -> Table:
    with pa.input_stream(str(path)) as stream:  # This unpacks .gz, .bz2 and .zst.
        start = stream.read(2**20)
    encoding = encoding or json.detect_encoding(start)
    lines = re.split(r"\r\n|\n|\r", start.decode(encoding, "replace"))
    top, delimiter, header = _find_header(lines[:_TITLE_LINES], select)
    roles, unused, wanted = select(header)

    if not lines[top + 1 :]:
        raise InputError(NO_ROWS)
    dropped = []

    def misshapen(row: Any) -> str:
        dropped.append(row)
        return "error" if row.text.strip(f" \t{delimiter}") else "skip"

    places = [str(header.index(name)) for name in wanted]
    try:
        columns = arrow_csv.read_csv(
            str(path),
            arrow_csv.ReadOptions(
                use_threads=False,  # With threads, a bad row has no number.
                skip_rows=top + 1,
                column_names=[str(place) for place in range(len(header))],
                encoding=encoding.removesuffix("-sig"),
            ),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=misshapen,
            ),
            arrow_csv.ConvertOptions(
                include_columns=places,
                column_types=dict.fromkeys(places, pa.large_string()),
            ),
        )
    except pa.ArrowInvalid as error:
        if "Expected" not in str(error):
            raise
        row = dropped[-1]
        raise InputError(
            f"Row {row.number} has {row.actual_columns} cells, but the header has {len(header)}: "
            f"{row.text[:80]!r}. Give each row one cell for each column, and put quotes around "
            f"any cell that holds {delimiter!r}."
        ) from None
    rows = np.arange(top + 2, top + 2 + len(columns) + len(dropped), dtype=np.int32)
    rows = np.delete(rows, [row.number - top - 2 for row in dropped])
    cells = columns.rename_columns(wanted).to_pandas().set_axis(rows)
    repeated_header = np.logical_and.reduce([cells[name] == name for name in wanted])
    return Table(cells[~repeated_header], roles, unused, True, decimal_comma=delimiter != ",")


def _find_header(lines: list[str], select: Callable[..., Any]) -> tuple[int, str, list[str]]:
    """The first line that names the needed columns, its delimiter, and its names."""
    complaint, widest = (
        InputError("It has no header. Save it as CSV, with the columns' names on top."),
        1,
    )
    for top, line in enumerate(lines):
        try:
            delimiter = csv.Sniffer().sniff(line[:2000], delimiters=",;\t|").delimiter
        except csv.Error:
            continue
        header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        try:
            select(header)
        except InputError as error:
            if (width := sum(map(bool, header))) > widest:
                complaint, widest = error, width
        else:
            return top, delimiter, header
    raise complaint


def _assign(header: Sequence[str], chosen: Chosen, needed: Sequence[str]) -> Roles:
    roles = {role: _named(header, given) for role, given in chosen.items() if given is not None}
    taken = set(itertools.chain(*roles.values()))
    for role in (role for role in chosen if role not in roles):
        for group in USUAL_NAMES[role]:
            found = [name for name in header if _key(name) in group.split() and name not in taken]
            if len(found) > 1:
                raise InputError(
                    f"Both {found[0]!r} and {found[1]!r} could be the {role} column. "
                    f"Choose with {option(role)}."
                )
            if found:
                roles[role] = found
                break
    for role in needed:
        if not roles.get(role):
            raise InputError(
                f"No column has a usual name for the {role}. Name it with {option(role)}. "
                f"The columns are {', '.join(map(repr, header[:40]))[:600]}."
            )
    return {role: roles[role] for role in chosen if role in roles}


def _named(header: Sequence[str], given: Any) -> list[str]:
    """The columns that the user names, in any letter case. A list or "a,b" names several."""
    if not isinstance(given, list | tuple):
        given = [given] if given in header else [part for part in str(given).split(",") if part]
    names = []
    for name in map(str, given):
        found = [n for n in header if n == name] or [n for n in header if _key(n) == _key(name)]
        if len(found) > 1:
            raise InputError(f"{len(found)} columns are named {name!r}. Rename all but one.")
        check_names("column", found or [name], header)
        names += found
    return names


def is_usual(role: str, names: Sequence[str]) -> bool:
    return len(names) == 1 and _key(names[0]) in " ".join(USUAL_NAMES[role]).split()


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def option(role: str) -> str:
    return f"--{role.replace('_', '-')} ({role}= in Python)"
