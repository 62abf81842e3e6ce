"""Durations and times of day, as ``seconds + 1j * nanoseconds``. pandas does the parsing."""

from typing import TYPE_CHECKING

import numpy as np

from jaxbound.tables.dates import exact_seconds, read_clocks
from jaxbound.tables.strings import matches

if TYPE_CHECKING:
    import pandas as pd

_COUNT = r"[0-9]+(?:\.[0-9]+)?"
_HOURS = r"[0-9]{1,6}:[0-5][0-9]"
_CLOCK = rf"-?(?:[0-9]+ days?,? \+?)?{_HOURS}:[0-5][0-9](?:\.[0-9]{{1,9}})?"
# A bare m, s or d is as often metres, a decade or a dimension.
_UNIT = "days?|hours?|hr|h|minutes?|min|seconds?|sec|ms"
_WORDS = rf"-?{_COUNT} ?(?:{_UNIT})(?: [0-9]+ ?(?:{_UNIT}|m|s))*"
_ISO = rf"-?P(?:[0-9]+D|(?:[0-9]+D)?T(?:{_COUNT}[HMS])+)"
_ISO_IN_WORDS = {"P": "", "T": "", "D": "days ", "H": "h ", "M": "min ", "S": "s"}


def read_durations(texts: "pd.Series") -> np.ndarray:
    """Read stripped texts such as 00:01:07, 14:30, 2:30 PM, 3 days, 1h 30m or PT67S.

    A time of day is the time since midnight. NaN stands for any other text.
    """
    import pandas as pd

    seconds = np.full(len(texts), np.nan, complex)
    in_pandas_words = {
        f"{_CLOCK}|{_WORDS}": lambda found: found,
        f"-?{_HOURS}": lambda found: found + ":00",
        _ISO: lambda found: found.str.translate(str.maketrans(_ISO_IN_WORDS)),
    }
    for pattern, reword in in_pandas_words.items():
        if (found := matches(texts, pattern)).any():
            seconds[found] = exact_seconds(pd.to_timedelta(reword(texts[found]), errors="coerce"))
    if (found := matches(texts, rf"{_HOURS}(?::[0-5][0-9])? ?[AaPp][Mm]")).any():
        seconds[found] = read_clocks(texts[found])
    return seconds


def duration_text(length: complex) -> str:
    """Write a duration as a clock does, after its whole days.

    >>> duration_text(67), duration_text(-1 + 5e8j), duration_text(2 * 86400)
    ('00:01:07', '-00:00:00.5', '2 days')
    """
    nanoseconds = int(length.real) * 10**9 + int(length.imag)
    seconds, fraction = divmod(abs(nanoseconds), 10**9)
    days, seconds = divmod(seconds, 86400)
    parts = [f"{days} day" if days == 1 else f"{days} days"] if days else []
    if seconds or fraction or not days:
        clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
        parts.append(f"{clock}.{fraction:09}".rstrip("0") if fraction else clock)
    return ("-" if nanoseconds < 0 else "") + " ".join(parts)
