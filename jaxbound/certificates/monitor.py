"""Watching a model train, with intervals over its checkpoints that all hold at once."""

from __future__ import annotations

import dataclasses
import json
import math
import textwrap
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from jaxbound.certificates import claim as claims
from jaxbound.certificates.certificate import Certificate
from jaxbound.certificates.plots import BEHIND, behind_cells, plus_minus
from jaxbound.certificates.run import Run
from jaxbound.certificates.source import Samples, as_source
from jaxbound.certificates.target import Bounds, Target, settings_of
from jaxbound.data.rows import AnyData, rows_digest
from jaxbound.distances.distance import Estimate, SquaredEstimate
from jaxbound.runtime import text
from jaxbound.runtime.checks import MAX_ROWS, check_count, real_number
from jaxbound.runtime.files import PathLike
from jaxbound.runtime.plots import DATA_COLOUR, MODEL_COLOUR, Axes, add_caption, plot_axes
from jaxbound.runtime.storage import fingerprint
from jaxbound.runtime.streams import stream
from jaxbound.stats.budget import Budget
from jaxbound.tables.groups import groups_of_samples

_STATE_VERSION = 3
_SKETCH_SIZE, _SKETCH_TOLERANCE = 33, 2e-3
_BLOCKS = 64  # of rows, whose sums are all that a check keeps for its standard errors
_TITLE_WIDTH = 56
_DAMAGED = "this Monitor state is damaged: a part was changed or lost; restore it from a good copy"


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """One checkpoint's interval, the part of δ that it spent, and its scores if asked for.

    Attributes:
        differs, memorised: as in :class:`Certificate`.
        energy: its unbiased squared energy distance, as a list. Older states have none.
        on_shared_noise: whether it was drawn on the noise that other checks use too.
    """

    step: int
    lower: float
    upper: float
    estimate: float
    delta: float
    num_samples: int
    warnings: tuple[str, ...] = ()
    scores: dict[str, float] = dataclasses.field(default_factory=dict, hash=False)
    differs: bool = False
    memorised: bool = False
    energy: list[Any] | None = dataclasses.field(default=None, hash=False, repr=False)
    on_shared_noise: bool = False

    def minus(self, other: Checkpoint | None) -> Estimate | None:
        """Estimate its squared energy distance less the other's, with a standard error."""
        if not (self.energy and other and other.energy):
            return None
        a, b = (SquaredEstimate._make(map(np.asarray, own)) for own in (self.energy, other.energy))
        found = a.minus(b, self is other or (self.on_shared_noise and other.on_shared_noise))
        return found and Estimate(*map(float, found))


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
        same_noise: draw every check's samples from the same noise, so that the curve is smooth.
        **options: the keywords of :func:`certify_samples`, but for those on a limit and on
            resuming. ``scores=True`` adds :func:`scores` to each check, and to :meth:`metrics`.

    Attributes:
        checks, subject: each :class:`Checkpoint` so far, and what every interval is about.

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
        same_noise: bool = False,
        **options: Any,
    ) -> None:
        method, self._drawing = settings_of(distance=distance, **options)
        if self._drawing.resume is not None:
            raise ValueError("a Monitor keeps no samples, so it takes no resume=; use state_dict")
        self.delta, self.distance = Budget(delta).delta, distance
        known = num_checks is not None
        self.num_checks = check_count("num_checks", num_checks, MAX_ROWS) if known else None
        self._target = Target(data, domain, method, self._drawing.key, self._drawing.execution)
        self.subject, self._same_noise = self._target.subject, bool(same_noise)
        self.checks: tuple[Checkpoint, ...] = ()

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
        number, target = len(self.checks) + 1, self._target
        purpose = f"monitor samples {1 if self._same_noise else number}"
        drawing = dataclasses.replace(self._drawing, purpose=purpose)
        groups = groups_of_samples(target.method.groups, step)
        target.screen(source := as_source("samples", samples, drawing, groups))
        run = Run(target, source, Budget(self.delta).part(f"check {number}", self._part(number)))
        run.take()
        result = run.certificate(family=claims.Family("checks", self.num_checks, self.delta))
        figures = (result.lower, result.upper, result.estimate, result.delta, result.num_samples)
        values = {} if result.scores is None else result.scores.values
        known = {name: value for name, value in values.items() if value is not None}
        found = result.warnings, known, result.differs, result.memorised, _in_blocks(run.energy)
        shared = self._same_noise and source.can_draw
        self.checks += (Checkpoint(int(step), *figures, *found, shared),)
        return result

    def _part(self, number: int) -> Fraction:
        return Fraction(1, self.num_checks or number * (number + 1))

    @property
    def best(self) -> Checkpoint | None:
        """The check with the lowest unbiased energy estimate, unless another is proved closer.

        A check becomes the best only as it arrives, since a loop keeps no other's weights.
        """
        best, least_upper = None, math.inf
        for check in self.checks:
            if check.lower <= least_upper and (best is None or _improves(check, best)):
                best = check
            least_upper = min(least_upper, check.upper)
        return best

    @property
    def checks_since_best(self) -> int:
        return 0 if self.best is None else len(self.checks) - 1 - self.checks.index(self.best)

    @property
    def checks_left(self) -> int | None:
        return None if self.num_checks is None else self.num_checks - len(self.checks)

    @property
    def title(self) -> str:
        """The subject in words."""
        return claims.subject_words(self.subject)

    def metrics(self) -> dict[str, float]:
        """Return the latest check as plain numbers, for any logger."""
        if self.best is None:
            return {}
        last, best = self.checks[-1], self.best
        figures = {"lower": last.lower, "upper": last.upper, "estimate": last.estimate}
        figures |= {"best_upper": best.upper, "best_step": best.step}
        figures |= {"squared_energy_estimate": last.energy[0]} if last.energy else {}
        named = {f"{self.distance}/{name}": value for name, value in figures.items()}
        return named | {f"scores/{name}": value for name, value in last.scores.items()}

    def to_frame(self) -> text.DataFrame:
        """Return a pandas frame with one row a check."""
        names, best = ("estimate", "lower", "upper", "num_samples", "delta"), self.best
        rows = []
        for check in self.checks:
            flags = {"seen": self.subject.seen, "memorised": check.memorised}
            row = {"step": check.step, "distance": self.title}
            row |= {name: getattr(check, name) for name in names}
            row |= {name: True for name in flags if flags[name]}
            row |= behind_cells(check.minus(best)) | check.scores
            rows.append(row | ({"warnings": " ".join(check.warnings)} if check.warnings else {}))
        return text.frame_of(rows)

    def plot(self, path: PathLike | None = None, *, ax: Axes | None = None) -> Axes:
        """Draw the band over the steps, on ``ax`` or in a .png, .pdf or .svg; return the axes."""
        if (best := self.best) is None:
            raise ValueError("the monitor has no checks to draw yet; call update first")
        checks = sorted(self.checks, key=lambda check: check.step)
        steps, lower, upper, estimate = np.transpose([dataclasses.astuple(c)[:4] for c in checks])
        with plot_axes(path, ax, 7.5, 4) as axes:
            axes.fill_between(steps, lower, upper, color=MODEL_COLOUR, alpha=0.15, linewidth=0)
            axes.vlines(steps, lower, upper, color=MODEL_COLOUR, linewidth=3, label="guarantee")
            axes.plot(steps, estimate, "ko-", markersize=3, linewidth=1, label="estimate")
            axes.plot(best.step, best.estimate, "k*", markersize=14, label="best")
            axes.set(xlabel="step", ylabel=textwrap.fill(self.title, _TITLE_WIDTH // 2))
            axes.set_title(textwrap.fill(self._heading(), _TITLE_WIDTH), fontsize="medium")
            axes.set_ylim(bottom=0)
            axes.legend()
            if behind := [(c.step, *found) for c in checks if (found := c.minus(best))]:
                side = axes.twinx()
                side.errorbar(*np.transpose(behind), color=DATA_COLOUR, linestyle=":", capsize=3)
                side.set_ylabel(textwrap.fill(BEHIND, _TITLE_WIDTH // 2), color=DATA_COLOUR, size=7)
            add_caption(axes, [*claims.scope_lines(self.subject), *self._doubts()])
        return axes

    def state_dict(self) -> dict[str, Any]:
        """Return what must be saved beside a training state, in JSON values."""
        checks = [dataclasses.asdict(c) | {"warnings": [*c.warnings]} for c in self.checks]
        state = {"version": _STATE_VERSION, "setting": self._setting(), "checks": checks}
        state |= {"subject": self._traits(), "features": self._sketch().tolist()}
        return state | {"checksum": _checksum(state)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved state.

        Args:
            state: from :meth:`state_dict` of a monitor that was made with the same arguments.

        Raises:
            ValueError: if it is damaged, is another monitor's, or lacks a check that was made.
        """
        try:
            version, setting = state["version"], state["setting"]
            if version > _STATE_VERSION:
                raise ValueError(f"this Monitor state has version {version}; upgrade jaxbound")
            checks = [Checkpoint(**c | {"warnings": tuple(c["warnings"])}) for c in state["checks"]]
            # Version 1 recorded neither, and could not be of seen rows.
            traits = state["subject"] if version > 1 else self._traits() | {"seen": False}
            sketch = state["features"] if version > 1 else self._sketch()
            summed = version > 2 or "checksum" in state
            whole = state["checksum"] == _checksum(state) if summed else all(map(_sound, checks))
        except (KeyError, TypeError) as error:
            raise ValueError(f"this is damaged, or not the state of a Monitor: {error!r}") from None
        if not whole:
            raise ValueError(_DAMAGED)
        own = self._sketch()
        tolerance = _SKETCH_TOLERANCE * np.ptp(own) if len(own) else 0
        alike = np.shape(sketch) == own.shape and np.allclose(sketch, own, 1e-5, tolerance)
        if (setting, traits) != (self._setting(), self._traits()) or not alike:
            raise ValueError(
                "this state belongs to a Monitor with other data or features, or another domain, "
                "distance, δ, num_checks, key or option; make the monitor with the same arguments"
            )
        parts = [self.delta * self._part(number + 1) for number in range(len(checks))]
        too_many = len(checks) > (self.num_checks or math.inf)
        if too_many or not np.allclose([check.delta for check in checks], parts, atol=0):
            raise ValueError(_DAMAGED)
        if tuple(checks[: len(self.checks)]) != self.checks:
            raise ValueError(
                f"this state is older than the monitor, or of another run: it lacks some of the "
                f"{len(self.checks)} checks already made, whose δ would be spent again; load the "
                "latest state"
            )
        self.checks = tuple(checks)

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

    def _setting(self) -> str:
        target, method = self._target, self._target.method
        # An encoder's last digits differ between devices, so features are compared apart.
        rows = method.features is None and rows_digest(np.asarray(target.distance.data))
        bandwidth = not method.needs_fit and method.bandwidth
        key = np.asarray(stream(target.key, "monitor")).tolist()
        facts = (self.delta, self.num_checks, self.distance, target.space.domain, bandwidth, key)
        return fingerprint(repr((facts, target.rows.shape, rows)))

    def _heading(self) -> str:
        at_once = f"all hold at once with probability {text.confidence(self.delta)}"
        return f"{text.capital(self.title)} at {len(self.checks)} checkpoints; {at_once}"

    def _doubts(self) -> list[str]:
        return [
            f"Warning, step {check.step:,}: {message}"
            for check in self.checks
            for message in (*check.warnings, *[claims.MEMORISED] * check.memorised)
        ]

    def __repr__(self) -> str:
        rows, best = [["step", "lower", "upper", "estimate", "differs", "behind"]], self.best
        for check in self.checks:
            ends = [text.round_down(check.lower), text.round_up(check.upper)]
            differs = "proved" if check.differs or check.lower else "not shown"
            behind = "best" if check is best else plus_minus(check.minus(best))
            rows.append([f"{check.step:,}", *ends, text.nearest(check.estimate), differs, behind])
        notes = [f'"Behind" is the {BEHIND}.', *claims.scope_lines(self.subject)]
        notes += [claims.assumption(self.subject), *self._target.setting, *self._doubts()]
        return "\n".join([self._heading(), text.table(rows), *map(text.plain, notes)])


def _improves(check: Checkpoint, best: Checkpoint) -> bool:
    ours, theirs = check.estimate, best.estimate
    if check.energy and best.energy:
        ours, theirs = check.energy[0], best.energy[0]
    # Copies of the data flatter the estimate.
    return check.upper < best.lower or (check.memorised, ours) < (best.memorised, theirs)


def _in_blocks(found: SquaredEstimate) -> list[Any] | None:
    """Add up the rows' terms in random blocks, which keeps their variance in few numbers."""
    blocks = [
        np.bincount(np.random.default_rng(0).permutation(len(terms)) % _BLOCKS, terms).tolist()
        for terms in (found.by_data, found.by_sample)
    ]
    return [found.value, *blocks, found.by_pairs] if math.isfinite(found.value) else None


def _sound(check: Checkpoint) -> bool:
    """Say whether a check of a state without a checksum has figures that can be right."""
    counts = isinstance(check.step, int) and isinstance(check.num_samples, int)
    numbers = all(map(math.isfinite, (check.estimate, check.delta, *dict(check.scores).values())))
    return counts and numbers and 0 <= check.lower <= check.upper < math.inf


def _checksum(state: Mapping[str, Any]) -> str:
    rest = json.dumps({name: state[name] for name in state if name != "checksum"}, sort_keys=True)
    return fingerprint(repr(json.loads(rest, parse_int=float)))  # some writers turn 0.0 into 0
