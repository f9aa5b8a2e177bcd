"""The one exception for mistakes by the user."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator


class InputError(ValueError):
    """Bad input. The message names the place and the cure."""


def check_names(kind: str, names: Iterable[str], choices: Iterable[str]) -> None:
    """Refuse the first name that is not among the choices, and suggest the nearest."""
    choices = list(choices)
    for name in names:
        if name not in choices:
            nearest = difflib.get_close_matches(str(name), choices, n=1)
            hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
            listing = f"Choose from: {', '.join(choices)}." if choices else "There are none."
            raise InputError(f"Unknown {kind} {name!r}.{hint} {listing}")


@contextlib.contextmanager
def located(place: str) -> Iterator[None]:
    """Say where, in front of any message about bad input."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
