"""The result of ``certify_coupled``: its figures, its text, and the pairs that moved most."""

import dataclasses
from typing import Any

import numpy as np

from jaxbound.certificates.claim import Decision, Subject, decide, subject_words
from jaxbound.certificates.embedding import FeatureRecord, Side
from jaxbound.certificates.plots import draw_sheet
from jaxbound.data.domain import Domain
from jaxbound.diffusion.sampling import SamplerRecord
from jaxbound.images.pixels import holds_images, thumbnails, value_span
from jaxbound.runtime import plots, text
from jaxbound.runtime.files import PathLike
from jaxbound.runtime.host import lengths

_SHOWN, _ROWS_OF_ESTIMATES = 10, 1000


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class CoupledCertificate:
    """``lower ≤ W1(A, B) ≤ upper``, with probability 1 − δ. docs/coupled.md lists the fields."""

    lower: float
    estimate: float
    upper: float
    delta: float
    num_samples: int
    max_distance: float | None
    unrelated: float
    constant: float
    most_moved: tuple[int, ...]
    domain: Domain
    samplers: tuple[SamplerRecord | None, ...]
    encoder: FeatureRecord | None
    clipped: tuple[int, ...] | None
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    moves: np.ndarray
    _shown: list[Any]  # for A and B: thumbnails, or flat rows, with those that moved most first

    @property
    def decision(self) -> Decision | None:
        """Whether W1 is within ``max_distance``. Only the lower bound can fail it."""
        limit, in_doubt = self.max_distance, bool(self.warnings)
        return None if limit is None else decide(self.lower, self.upper, limit, in_doubt)

    def to_dict(self) -> dict[str, Any]:
        """Return the result in strict JSON values."""
        return text.fields_dict(self, ("moves", "_shown")) | {"decision": self.decision}

    def to_frame(self) -> Any:
        """Return the figures as a pandas DataFrame of one row."""
        row = {name: value for name, value in self.to_dict().items() if np.isscalar(value)}
        return text.frame_of([{"model": "A against B"} | row])

    def plot(self, path: PathLike | None = None, *, ax: Any = None) -> Any:
        """Draw the pairs that moved most, on ``ax`` or in a file, and return the axes."""
        a, b = self._shown
        with plots.plot_axes(path, ax, 9, 3.6 if isinstance(a, list) else 6) as ax:
            if isinstance(a, list):
                gaps = {} if self.encoder else {"|A − B|, stretched": _differences(a, b)}
                draw_sheet(ax, {"A": a, "B": b} | gaps)
                moves = map(text.nearest, np.sort(self.moves)[::-1][:_SHOWN])
                ax.set(xticks=np.arange(len(a)) + 0.5, xticklabels=[*moves], xlabel="move")
            else:
                _draw_moves(ax, a, b)
            ax.set_title(self._headline())
        return ax

    def _headline(self) -> str:
        subject = Subject("W1", bool(self.clipped), features=getattr(self.encoder, "name", None))
        return (
            f"{subject_words(subject)} is in {text.interval(self.lower, self.upper)} with "
            f"probability {text.confidence(self.delta)} ({self.num_samples:,} pairs)"
        )

    def __repr__(self) -> str:
        proved = "the samplers differ" if self.lower else "no difference is proved"
        ratio = self.constant and f"; about {text.percent(self.upper / self.constant)} of constant"
        figures = [
            ["lower", text.round_down(self.lower), f"guarantee: {proved}"],
            ["upper", text.round_up(self.upper), f"guarantee{ratio or ''}"],
            [
                "mean move",
                text.nearest(self.estimate),
                "estimate: upper nears it with more pairs",
            ],
            ["unrelated", text.nearest(self.unrelated), "estimate: the move without shared noise"],
            ["constant", text.nearest(self.constant), "estimate: W1 between A and its mean sample"],
        ]
        lines = [f"{name}: {own}." for name, own in zip("AB", self.samplers, strict=True) if own]
        lines.append(f"Moved most (counting from 0): pairs {', '.join(map(str, self.most_moved))}.")
        lines.append("This assumes that each pair depends on its own noise alone.")
        if self.encoder:
            lines.append(f"Features: {self.encoder.name}; {self.encoder.preprocessing}.")
        if self.clipped:
            lines.append("Clipped: {:,} samples of A, and {:,} of B.".format(*self.clipped))
        if self.estimate > 0.8 * self.unrelated and self.num_samples > 1:
            lines.append("The pairs are about as far apart as unrelated ones: do they share noise?")
        lines += [f"Note: {note}." for note in self.notes] + [
            f"Warning: {w}" for w in self.warnings
        ]
        lines += [] if self.max_distance is None else [self._gate(self.max_distance)]
        return "\n".join([self._headline(), text.table(figures), *map(text.plain, lines)])

    def _gate(self, limit: float) -> str:
        if self.decision != "undecided":
            side = "Passed: W1 is at most" if self.decision == "pass" else "Failed: W1 is above"
            return f"{side} {limit}."
        if self.upper <= limit:
            return "Undecided: the warning above puts the guarantee in doubt."
        if self.estimate < limit:
            least = np.log(4 / self.delta) * self.domain.diameter  # n times the narrowest margin
            more = max(self.num_samples * (self.upper - self.estimate), least) / (
                limit - self.estimate
            )
            return f"Undecided: to show that W1 is at most {limit}, try {more:,.0f} pairs or more."
        return (
            f"Undecided: the pairs move by more than {limit}, which does not prove that W1 is "
            "above it. To look for a difference, give independent samples to certify_samples."
        )


def _differences(a: list[np.ndarray], b: list[np.ndarray]) -> list[np.ndarray]:
    gaps = np.abs(np.subtract(a, b, dtype=float))
    return [*(255 * gaps / (gaps.max() or 1)).astype(np.uint8)]


def _draw_moves(ax: Any, a: np.ndarray, b: np.ndarray) -> None:
    """Draw both sides in the two coordinates that moved most, and join the first pairs."""
    shown = np.sort(np.argsort(-((a - b) ** 2).sum(axis=0))[:2])
    names, ends = [f"coordinate {i + 1}" for i in shown], np.stack([a[:, shown], b[:, shown]])
    if len(shown) == 1:  # each pair then gets a height of its own
        names, ends = [*names, "pairs"], np.dstack([ends, np.tile(np.arange(len(a)), (2, 1))])
    for rows, name, colour in zip(ends, "AB", (plots.DATA_COLOUR, plots.MODEL_COLOUR), strict=True):
        ax.scatter(*rows.T, s=8, linewidths=0, alpha=0.6, color=colour, label=name)
    ax.plot(*ends[:, :_SHOWN].transpose(2, 0, 1), color="black")[0].set_label("moved most")
    ax.set(xlabel=names[0], ylabel=names[1])
    ax.legend()


def illustrations(
    sides: list[Side], rows: list[np.ndarray], moves: np.ndarray, positions: np.ndarray
) -> dict[str, Any]:
    """Return the fields that have no guarantee. Row ``i`` is the pair at ``positions[i]``."""
    top = np.argsort(-moves, kind="stable")[:_SHOWN]
    a, b = (own[:_ROWS_OF_ESTIMATES].astype(np.float64) for own in rows)
    given = [side.given for side in sides]
    if all(map(holds_images, given)):
        spans = np.array([value_span(own, positions[top]) for own in given])
        if type(given[0]) is type(given[1]):  # one span shows a change of brightness
            spans[:] = spans.min(), spans.max()
        shown: list[Any] = [
            thumbnails(g, positions[top], s) for g, s in zip(given, spans, strict=True)
        ]
    else:
        shown = [own[np.r_[top, np.setdiff1d(range(len(a)), top)]].astype(float) for own in rows]
    return {
        "num_samples": len(moves),
        "unrelated": float(lengths(a - np.roll(b, 1, axis=0)).mean()),
        "constant": float(lengths(a - a.mean(axis=0)).mean()),
        "most_moved": tuple(positions[top].tolist()),
        "moves": moves[np.argsort(positions)],
        "_shown": shown,
    }
