"""The error for invalid input, and the checks that raise it."""

import codecs
from collections.abc import Collection
from difflib import get_close_matches


class TiffinError(Exception):
    """Invalid input or options. The message names the cause and the fix."""


def check_choice(flag: str, value: str, choices: Collection[str]) -> None:
    """Raise TiffinError, suggesting the closest match, unless `value` is one of `choices`."""
    if value not in choices:
        matches = get_close_matches(str(value), choices, n=1)
        hint = f"; did you mean {matches[0]}?" if matches else "."
        raise TiffinError(f"{flag} must be one of {', '.join(choices)}, not {value!r}{hint}")


def check_range(flag: str, value: float | None, minimum: float, maximum: float) -> None:
    """Raise TiffinError if `value` is NaN or outside [minimum, maximum]. None means unset, and passes."""
    if value is not None and not minimum <= value <= maximum:
        raise TiffinError(f"{flag} must be between {minimum:,} and {maximum:,}, not {value:,}.")


def check_encoding(encoding: str) -> str:
    """Return the canonical name of the text encoding `encoding`. Raises TiffinError if it is unknown."""
    try:
        "a".encode(encoding)  # Unlike the lookup, this rejects codecs that aren't text encodings.
        return codecs.lookup(encoding).name
    except LookupError:
        raise TiffinError(f"--encoding {encoding} is unknown; use a name such as cp1251 or gbk.") from None
