"""Watching a model train, with intervals over its checkpoints that all hold at once."""

from __future__ import annotations

import dataclasses
import textwrap
from collections.abc import Mapping
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from jaxbound.certificates.certificate import Certificate
from jaxbound.certificates.claim import Family, Subject, assumption, scope_lines, subject_words
from jaxbound.certificates.source import Samples, as_source
from jaxbound.certificates.stopping import certify_source
from jaxbound.certificates.target import Bounds, Target, settings_of
from jaxbound.data.rows import AnyData, rows_digest
from jaxbound.runtime import text
from jaxbound.runtime.checks import MAX_ROWS, check_count, real_number
from jaxbound.runtime.files import PathLike
from jaxbound.runtime.plots import DATA_COLOUR, MODEL_COLOUR, add_caption, figure_file
from jaxbound.runtime.storage import fingerprint
from jaxbound.runtime.streams import stream
from jaxbound.runtime.text import frame_of
from jaxbound.stats.budget import Budget
from jaxbound.tables.groups import groups_of_samples

if TYPE_CHECKING:
    import pandas as pd


_STATE_VERSION = 2
_SKETCH_SIZE, _SKETCH_TOLERANCE = 33, 2e-3

_TITLE_WIDTH = 85


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """One checkpoint's interval, the part of δ that it spent, and its scores if asked for."""

    step: int
    lower: float
    upper: float
    estimate: float
    delta: float
    num_samples: int
    warnings: tuple[str, ...] = ()
    scores: dict[str, float] = dataclasses.field(default_factory=dict, hash=False)


class Monitor:
    """Certify checkpoint after checkpoint on the same rows, under one δ.

    By the union bound, every interval that it returns holds at once with probability 1 − δ. You
    may stop, or keep the best checkpoint, by these intervals. Changing the training in response
    to them voids the later ones, and a checkpoint chosen by them needs new rows for any later
    certificate.

    Args:
        data, domain, delta, distance: as in :func:`certify_samples`.
        num_checks: the most updates that there will be, each of which then gets δ/num_checks.
            Without it, update k gets δ/(k(k + 1)).
        **options: the keywords of :func:`certify_samples`, but for those on a limit and on
            resuming. ``scores=True`` adds :func:`scores` to each check, and to :meth:`metrics`.

    Raises:
        ValueError: as :func:`certify_samples`.

    >>> import jaxbound as jb
    >>> x, y = np.random.default_rng(0).uniform(size=(2, 1000, 1))
    >>> watch = Monitor(x, jb.Box(0, 1, shape=(1,)), 0.05, num_checks=2)
    >>> [watch.update(y**power, step).lower > 0 for step, power in ((10, 3), (20, 1))]
    [True, False]
    >>> watch.best.step
    20
    """

    def __init__(
        self,
        data: AnyData,
        domain: Bounds,
        delta: float = 0.05,
        *,
        distance: str = "w1",
        num_checks: int | None = None,
        **options: Any,
    ) -> None:
        method, self._drawing = settings_of(distance=distance, **options)
        if self._drawing.resume is not None:
            raise ValueError("a Monitor keeps no samples, so it takes no resume=; use state_dict")
        self.delta, self.distance = Budget(delta).delta, distance
        known = num_checks is not None
        self.num_checks = check_count("num_checks", num_checks, MAX_ROWS) if known else None
        self._target = Target(data, domain, method, self._drawing.key, self._drawing.execution)
        self._checks: list[Checkpoint] = []

    def update(self, samples: Samples, step: int) -> Certificate:
        """Certify a checkpoint.

        Args:
            samples: its samples, a function ``(key, n)``, or a pair ``(params, schedule)``.
            step: the training step, to label it with.

        Returns:
            Its :class:`Certificate`, at this check's part of δ.

        Raises:
            ValueError: once ``num_checks`` are used, and for bad samples, which spend nothing.
        """
        if self.checks_left == 0:
            raise ValueError(
                f"all num_checks={self.num_checks} checks are used, and δ with them; further "
                "checkpoints need a new Monitor, which spends a δ of its own"
            )
        if not real_number("step", step).is_integer():
            raise ValueError(f"step must be a whole number, got {step}")
        number, target = len(self._checks) + 1, self._target
        drawing = dataclasses.replace(self._drawing, purpose=f"monitor samples {number}")
        source = as_source(
            "samples", samples, drawing, groups_of_samples(target.method.groups, step)
        )
        target.screen(source)
        share = Fraction(1, self.num_checks or number * (number + 1))
        budget = Budget(self.delta).part(f"check {number}", share)
        family = Family("checks", self.num_checks, self.delta)
        result = certify_source(target, source, budget, family)
        figures = (result.lower, result.upper, result.estimate, result.delta, result.num_samples)
        values = {} if result.scores is None else result.scores.values
        known = {name: value for name, value in values.items() if value is not None}
        self._checks.append(Checkpoint(int(step), *figures, result.warnings, known))
        return result

    @property
    def checks(self) -> tuple[Checkpoint, ...]:
        return tuple(self._checks)

    @property
    def best(self) -> Checkpoint | None:
        """The check with the lowest estimate. It is not proved to be the closest."""
        return min(self._checks, key=lambda check: check.estimate, default=None)

    @property
    def checks_since_best(self) -> int:
        return 0 if self.best is None else len(self._checks) - 1 - self._checks.index(self.best)

    @property
    def checks_left(self) -> int | None:
        return None if self.num_checks is None else self.num_checks - len(self._checks)

    @property
    def subject(self) -> Subject:
        """What every interval is about."""
        return self._target.subject

    @property
    def title(self) -> str:
        """The subject in words."""
        return subject_words(self.subject)

    def metrics(self) -> dict[str, float]:
        """Return the latest check as plain numbers, for any logger."""
        if self.best is None:
            return {}
        last, best = self._checks[-1], self.best
        figures = {"lower": last.lower, "upper": last.upper, "estimate": last.estimate}
        figures |= {"best_upper": best.upper, "best_step": best.step}
        named = {f"{self.distance}/{name}": value for name, value in figures.items()}
        return named | {f"scores/{name}": value for name, value in last.scores.items()}

    def to_frame(self) -> pd.DataFrame:
        """Return a pandas frame with one row a check."""
        names = ("estimate", "lower", "upper", "num_samples", "delta")
        return frame_of(
            [
                {"step": check.step, "distance": self.title}
                | {name: getattr(check, name) for name in names}
                | ({"seen": True} if self.subject.seen else {})
                | check.scores
                | ({"warnings": " ".join(check.warnings)} if check.warnings else {})
                for check in self.checks
            ]
        )

    def plot(self, path: PathLike) -> None:
        """Draw the band over the steps: .png, .pdf or .svg."""
        if self.best is None:
            raise ValueError("the monitor has no checks to draw yet; call update first")
        checks = sorted(self.checks, key=lambda check: check.step)
        steps, lower, upper, estimate = zip(
            *((check.step, check.lower, check.upper, check.estimate) for check in checks),
            strict=True,
        )
        with figure_file(path, 7.5, 4) as figure:
            axes = figure.subplots()
            axes.fill_between(steps, lower, upper, color=MODEL_COLOUR, alpha=0.15, linewidth=0)
            axes.vlines(steps, lower, upper, color=MODEL_COLOUR, linewidth=3, label="guarantee")
            axes.plot(
                steps, estimate, "o-", color="black", markersize=3, linewidth=1, label="estimate"
            )
            best = (self.best.step, self.best.estimate)
            axes.plot(*best, "*", color=DATA_COLOUR, markersize=14, label="lowest estimate")
            axes.set(xlabel="step", ylabel=textwrap.fill(self.title, _TITLE_WIDTH // 2))
            axes.set_title(textwrap.fill(_heading(self), _TITLE_WIDTH), fontsize="medium")
            doubts = [message for check in checks for message in check.warnings]
            add_caption(figure, [*scope_lines(self.subject), *(f"Warning: {d}" for d in doubts)])
            axes.set_ylim(bottom=0)
            axes.legend()

    def state_dict(self) -> dict[str, Any]:
        """Return what must be saved beside a training state, in JSON values."""
        checks = [dataclasses.asdict(c) | {"warnings": [*c.warnings]} for c in self._checks]
        state = {"version": _STATE_VERSION, "setting": self._setting(), "checks": checks}
        return state | {"subject": self._traits(), "features": self._sketch().tolist()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved state.

        Args:
            state: from :meth:`state_dict` of a monitor that was made with the same arguments.

        Raises:
            ValueError: if it is another monitor's, or lacks a check that this one has made.
        """
        try:
            version, setting = state["version"], state["setting"]
            if version > _STATE_VERSION:
                raise ValueError(f"this Monitor state has version {version}; upgrade jaxbound")
            checks = [Checkpoint(**c | {"warnings": tuple(c["warnings"])}) for c in state["checks"]]
            # Version 1 recorded neither, and could not be of seen rows.
            traits = state["subject"] if version > 1 else self._traits() | {"seen": False}
            sketch = state["features"] if version > 1 else self._sketch()
        except (KeyError, TypeError) as error:
            raise ValueError(f"this is not the state of a Monitor ({error!r})") from None
        if (setting, traits) != (self._setting(), self._traits()) or not self._alike(sketch):
            raise ValueError(
                "this state belongs to a Monitor with other data or features, or another domain, "
                "distance, δ, num_checks, key or option; make the monitor with the same arguments"
            )
        if checks[: len(self._checks)] != self._checks:
            raise ValueError(
                f"this state is older than the monitor, or of another run: it lacks some of the "
                f"{len(self._checks)} checks already made, whose δ would be spent again; load the "
                "latest state"
            )
        self._checks = checks

    def _traits(self) -> dict[str, Any]:
        # An encoder's name may be a path, which moves. The sketch stands for it.
        return dataclasses.asdict(self.subject) | {"features": self.subject.features is not None}

    def _sketch(self) -> np.ndarray:
        """Return quantiles of the features along one direction, which rounding barely moves."""
        if self.subject.features is None:
            return np.zeros(0)
        rows = np.asarray(self._target.rows)
        direction = np.cos(np.arange(rows.shape[1]) ** 2, dtype=np.float32)
        return np.quantile(rows @ direction, np.linspace(0, 1, _SKETCH_SIZE))

    def _alike(self, sketch: ArrayLike) -> bool:
        own = self._sketch()
        tolerance = _SKETCH_TOLERANCE * np.ptp(own) if len(own) else 0
        return np.shape(sketch) == own.shape and np.allclose(sketch, own, 1e-5, tolerance)

    def _setting(self) -> str:
        target, method = self._target, self._target.method
        # An encoder's last digits differ between devices, so features are compared apart.
        rows = method.features is None and rows_digest(np.asarray(target.distance.data))
        bandwidth = not method.kind.needs_fit(**method.options) and method.bandwidth
        key = np.asarray(stream(target.key, "monitor")).tolist()
        facts = (self.delta, self.num_checks, self.distance, target.space.domain, bandwidth, key)
        return fingerprint(repr((facts, target.rows.shape, rows)))

    def __repr__(self) -> str:
        rows = [["step", "lower", "upper", "estimate", ""]]
        for check in self.checks:
            ends = [text.round_down(check.lower), text.round_up(check.upper)]
            remark = "lowest estimate" if check is self.best else ""
            rows.append([f"{check.step:,}", *ends, text.nearest(check.estimate), remark])
        doubts = [
            f"Warning, step {check.step:,}: {text.plain(message)}"
            for check in self.checks
            for message in check.warnings
        ]
        notes = [*scope_lines(self.subject), assumption(self.subject), *self._target.dependence]
        return "\n".join([_heading(self), text.table(rows), *map(text.plain, notes), *doubts])


def _heading(monitor: Monitor) -> str:
    return (
        f"{text.capital(monitor.title)} at {len(monitor.checks)} checkpoints; "
        f"all hold at once with probability {text.confidence(monitor.delta)}"
    )
