"""Results as pandas frames, and a frame as a CSV, Markdown or LaTeX file."""

import re
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxbound.assess.certify.certificate import Certificate
from jaxbound.assess.certify.comparison import Comparison
from jaxbound.runtime.atomic import PathLike, atomic_path, check_writable
from jaxbound.views import text
from jaxbound.views.claims import subject_words

if TYPE_CHECKING:
    import pandas as pd

_ENDINGS = (".csv", ".md", ".tex")
_LATEX_SIGNS = str.maketrans({"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"})


def frame_of(rows: list[dict[str, Any]]) -> "pd.DataFrame":
    """Make a frame of records."""
    import pandas as pd

    return pd.DataFrame(rows)


def certificate_row(name: Hashable, result: Certificate) -> dict[str, Any]:
    """Put one certificate in one record."""
    claim = result.claim
    row = {"model": name, "distance": subject_words(claim.subject), "estimate": claim.estimate}
    row |= {"lower": claim.lower, "upper": claim.upper, "differs": result.differs}
    row |= {"num_data": result.num_data, "num_samples": result.num_samples}
    row |= {"delta": (result.family or result).delta}
    if claim.subject.seen:
        row["seen"] = True
    if result.decision is not None:
        row["decision"] = result.decision
    if result.scores is not None:
        row |= result.scores.values
    if result.warnings:
        row["warnings"] = " ".join(result.warnings)
    return row


def comparison_frame(comparison: Comparison) -> "pd.DataFrame":
    """Put each model in a row, by estimate, with those that it is proved to be closer than."""
    ranking, rows = comparison.ranking, []
    for name in ranking:
        beaten = (str(other) for other in ranking if comparison.relation(name, other) == "closer")
        rows.append(certificate_row(name, comparison[name]) | {"closer_than": ", ".join(beaten)})
    return frame_of(rows)


def check_table(path: PathLike) -> None:
    """Refuse a table's destination before the work that fills it."""
    if Path(path).suffix.lower() not in _ENDINGS:
        raise ValueError(f"cannot write the table {path}: it must end in {', '.join(_ENDINGS)}")
    check_writable(path)


def write_table(frame: "pd.DataFrame", path: PathLike) -> None:
    """Write CSV in full precision, or Markdown or LaTeX with the ends rounded outward."""
    check_table(path)
    ending = Path(path).suffix.lower()
    if ending == ".csv":
        content = frame.map(_not_a_formula).to_csv(index=False, lineterminator="\n")
    elif ending == ".md":
        shown = _rounded(frame).map(lambda cell: re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", cell))
        content = shown.to_markdown(index=False, disable_numparse=True) + "\n"
    else:
        style = _rounded(frame).style.hide().format(escape="latex")
        content = style.format_index(escape="latex", axis=1).to_latex(hrules=True)
        content = content.translate(_LATEX_SIGNS)
    with atomic_path(path) as temporary:
        temporary.write_text(content, encoding="utf-8")


def _not_a_formula(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(cell, str):
        return cell
    return f"'{text.plain(cell)}" if cell.startswith(("=", "+", "-", "@")) else text.plain(cell)


def _rounded(frame: "pd.DataFrame") -> "pd.DataFrame":
    import pandas as pd

    outward: Mapping[str, Any] = {"lower": text.round_down, "upper": text.round_up}

    def spell(column: "pd.Series") -> "pd.Series":
        rounding = outward.get(str(column.name).rpartition("_")[2], text.nearest)
        cells = (rounding(c) if isinstance(c, float) else text.plain(str(c)) for c in column)
        return pd.Series([*cells], column.index).where(column.notna(), "")

    return frame.apply(spell)
