"""The errors that users are meant to read."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message names the cause and the fix; the command line prints it and exits with status 2."""


def unknown(kind: str, name: str, known: Iterable[str], hint: str = "") -> InputError:
    """The error for a name that does not exist, with the nearest one that does."""
    by_lower_case = {option.lower(): option for option in known}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1)
    if nearest:
        advice = f"Did you mean {by_lower_case[nearest[0]]!r}?"
    else:
        advice = f"Choose from: {', '.join(by_lower_case.values())}."
    return InputError(f"unknown {kind} {name!r}. {advice} {hint}".rstrip())
