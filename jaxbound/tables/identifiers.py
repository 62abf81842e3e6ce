"""Guesses at which columns name people or records, even where their values repeat."""

import re

import numpy as np
import pandas as pd

from jaxbound.tables.cells import Cells

MANY, FEW = 20, 5  # distinct values: among fewer than MANY, nearly all may differ by chance

# These are searched for in names written like first_name.
_PEOPLE = "(patient|customer|cust|client|user|person|member|employee|student|participant|account)"
_NUMBER = "_?(id|no|num|number)"
PERSON = rf"^{_PEOPLE}$|(^|_){_PEOPLE}({_NUMBER}|_?(code|key|ref))$"
PERSONAL = (
    rf"(^|_)((e_?mail|(tele)?phone|mobile|ssn|social_security|mrn|passport|iban|address|ip)"
    rf"({_NUMBER})?|(card|licen[cs]e|tax){_NUMBER}|({_PEOPLE}|full|contact|doctor)_?name)$|^name$"
)
PART_OF_NAME = "(^|_)(first|last|given|family|middle|maiden|sur|nick)_?name$"
RECORD = "(^|_)(id|uuid|guid)$|^id_"
CLASS = (
    "(^|_)(zip(code)?|post(al|code)?|city|county|state|region|country|zone|location|station|store|"
    "shop|branch|product|item|sku|brand|model|category|class|type|status|label|day|date)(_|$)"
)
QUANTITY = (
    "(^|_)(salary|income|pay|wage|price|amount|total|cost|balance|revenue|value|count|per|"
    "population|time(stamp)?|year|age)(_|$)"
)
_EMAIL = r"[^@ ]+@[^@ ]+\.[A-Za-z]{2,}"
_PATTERN = (
    r"[0-9]{3}-[0-9]{2}-[0-9]{4}|[0-9]{4}(?:[ -][0-9]{4}){3}"  # social security; card
    r"|\+[0-9][0-9 ()-]{7,}|\(?[0-9]{3}\)?[ .-]?[0-9]{3}[ .-][0-9]{4}"  # telephone
    r"|[A-Z]{2}[0-9]{2}[A-Z0-9 ]{11,}"  # IBAN
    r"|(?i:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{24,})"  # UUID; hash
    rf"|(?i:{_PEOPLE}[-_ ]?[0-9]+)|[A-Za-z]{{1,4}}[-_]?[0-9]{{7,}}"
)
_MOST = 0.9


def is_called(name: str, *patterns: str) -> bool:
    """Tell whether a column's name fits one of the patterns, however its words are joined."""
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", name).strip("_").lower()
    return any(re.search(pattern, words) for pattern in patterns)


def identifies(cells: Cells) -> bool:
    """Tell whether a column's name, or the pattern of its values, is that of an identifier."""
    name, probe = cells.name, cells.or_probe()
    present = ~probe.missing
    count = np.count_nonzero(present)
    if is_called(name, PERSON, PERSONAL, PART_OF_NAME) and not is_called(name, QUANTITY):
        return bool(count >= FEW) or _has_pattern(probe)
    if is_called(name, CLASS, QUANTITY):
        return not np.isfinite(probe.values).any() and _has_pattern(probe)
    if (count >= MANY and is_called(name, RECORD)) or _has_pattern(probe):
        return True
    # Long numbers of one length that repeat; times and round amounts are less spread, or coarser.
    numbers = probe.numbers.values[(probe.numbers.values >= 1e8) & (probe.numbers.values < 1e20)]
    if len(numbers) < max(MANY, 0.8 * count) or count > _MOST * probe.count(present):
        return False
    spread = numbers.max() > 2 * numbers.min() and (numbers % 10).any()
    return bool(spread and np.ptp(np.log10(numbers) // 1) == 0 and not (numbers % 1).any())


def _has_pattern(cells: Cells) -> bool:
    present = ~cells.missing
    addresses, others = (cells.matching(each, present).sum() for each in (_EMAIL, _PATTERN))
    return bool((addresses > 1 or others >= FEW) and 2 * (addresses + others) > present.sum())


def goes_with(identifier: Cells, cells: Cells) -> bool:
    """Tell whether a column goes one to one with an identifier that repeats, but for namesakes."""
    if len(identifier.counts) > len(identifier.index) - FEW or len(cells.counts) < MANY:
        return False
    numbers = cells.numbers.values[~cells.missing]
    # Small integers, such as the ages of a few dozen people, can all differ by chance.
    small = len(numbers) and (numbers < 10_000).all() and np.ptp(numbers) >= 1.1 * len(numbers)
    if small or is_called(cells.name, CLASS, QUANTITY):
        return False
    both = ~identifier.missing[identifier.index] & ~cells.missing[cells.index]
    pairs = pd.DataFrame({"a": identifier.index[both], "b": cells.index[both]})
    (theirs, ours), distinct = pairs.nunique(), len(pairs.drop_duplicates())
    repeats = len(pairs) - distinct >= max(FEW, _MOST * (len(pairs) - theirs))
    return bool(repeats and min(theirs, ours) >= max(MANY, _MOST * distinct))
