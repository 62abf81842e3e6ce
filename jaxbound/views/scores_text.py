"""The papers' scores as text."""

from jaxbound.assess.certify.scores import Scores
from jaxbound.assess.embedding import FeatureRecord
from jaxbound.distances.scores import ScoreValues
from jaxbound.views import text

UNBIASED = "KID is unbiased, so it can be negative."


def scores_text(scores: Scores) -> str:
    """Show one generator's scores, and the features that they are in."""
    return "\n".join([scores_table({"samples": scores}), features_line(scores.features)])


def scores_table(named: dict[str, Scores]) -> str:
    """Show generators' scores above those of real rows."""
    first = next(iter(named.values()))
    frechet = "FID" if first.features and first.features.inception else "Fréchet distance"
    rows = [["", "rows", frechet, "KID", "precision", "recall", "density", "coverage"]]
    rows += [[name, f"{own.num_samples:,}", *_cells(own)] for name, own in named.items()]
    rows.append(["real rows", f"{first.num_data // 2:,}", *_cells(first.real)])
    basis = "the rows themselves" if first.features is None else "the raw features"
    return "\n".join(
        [
            f"Scores on {basis} (n = {first.num_data:,} data, k = {first.k}): estimates, with no "
            "guarantee",
            text.table(rows),
            "Real rows are one half of the data against the other, and fewer rows raise the "
            f"Fréchet distance. {UNBIASED}",
        ]
    )


def features_line(record: FeatureRecord | None) -> str:
    """Name the features, their preprocessing and their weights."""
    if record is None:
        return "Features: none; the rows were compared as given."
    weights = f"; weights {record.digest[:12]}" if record.digest else ""
    return text.plain(f"Features: {record.name} ({record.preprocessing.rstrip('.')}{weights}).")


def _cells(scores: ScoreValues) -> list[str]:
    values = [scores.frechet, scores.kid, scores.precision, scores.recall]
    values += [scores.density, scores.coverage]
    return ["none" if value is None else text.nearest(value) for value in values]
