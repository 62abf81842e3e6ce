"""Watching a model train, with intervals over its checkpoints that all hold at once."""

import dataclasses
import hashlib
import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxbound.assess.certify.certificate import Certificate
from jaxbound.assess.certify.looks import certify_source
from jaxbound.assess.certify.method import Bounds, Method
from jaxbound.assess.certify.target import Target
from jaxbound.assess.result import Family
from jaxbound.assess.source import Drawing, Samples, as_source
from jaxbound.data.domain import Domain
from jaxbound.data.features import Features
from jaxbound.data.groups import GroupSpec, groups_of_samples
from jaxbound.data.rows import AnyData, rows_digest
from jaxbound.runtime.atomic import PathLike
from jaxbound.runtime.checks import check_count, real_number
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.limits import MAX_ROWS
from jaxbound.runtime.progress import Progress
from jaxbound.runtime.streams import Seed, stream
from jaxbound.stats.budget import Budget
from jaxbound.transport.solver import Solver

_STATE_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Check:
    """One checkpoint's interval, and the share of δ that it spent."""

    step: int
    lower: float
    upper: float
    estimate: float
    delta: float
    num_samples: int
    warnings: tuple[str, ...] = ()


class Monitor:
    """Certifies checkpoint after checkpoint on the same held-out rows, under one δ.

    By the union bound, every interval that it returns holds at once with probability 1 − δ. You
    may stop, or keep the best checkpoint, by these intervals. Changing the training in response
    to them voids the later ones, and a checkpoint chosen by them needs new rows for any later
    certificate.

    Args:
        num_checks: the most updates that there will be, each of which then gets δ/num_checks.
            Without it, update k gets δ/(k(k + 1)).
        num_samples, guidance, precision: for updates that are given a model to draw from.
        options: those of :func:`certify_samples`.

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
        features: Features | None = None,
        num_checks: int | None = None,
        num_samples: int | None = None,
        guidance: float | None = None,
        precision: str = "highest",
        key: Seed = None,
        progress: Progress | None = None,
        clip: bool = False,
        scale: str | None = None,
        bandwidth: float | None = None,
        solver: Solver | None = None,
        training: AnyData = None,
        seen: bool = False,
        groups: GroupSpec | None = None,
        condition: ArrayLike | None = None,
        condition_domain: Domain | None = None,
        condition_diameter: float | None = None,
        per_column: bool = False,
        sliced: int | None = None,
        scores: bool = False,
    ) -> None:
        method = Method.of(locals())
        self.delta, self.distance = Budget(delta).delta, distance
        self.num_checks = num_checks and check_count("num_checks", num_checks, MAX_ROWS)
        if num_checks == 0:
            raise ValueError("num_checks must be at least 1, or None where it is not known")
        execution = Execution(progress=progress)
        self._drawing = Drawing(key, num_samples, precision, guidance, execution)
        self._target = Target(data, domain, method, key, execution)
        self._checks: list[Check] = []

    def update(self, samples: Samples, step: int) -> Certificate:
        """Certify a checkpoint, given as samples of it or as a pair ``(params, schedule)``."""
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
        target.screen([source])
        share = Fraction(1, self.num_checks or number * (number + 1))
        budget = Budget(self.delta).part(f"check {number}", share)
        family = Family("checks", self.num_checks, self.delta)
        result = certify_source(target, source, budget, family)
        figures = (result.lower, result.upper, result.estimate, result.delta, result.num_samples)
        self._checks.append(Check(int(step), *figures, result.warnings))
        return result

    @property
    def checks(self) -> tuple[Check, ...]:
        return tuple(self._checks)

    @property
    def best(self) -> Check | None:
        """The check with the lowest estimate. Upper ends would favour early, larger shares of δ."""
        return min(self._checks, key=lambda check: check.estimate, default=None)

    @property
    def checks_since_best(self) -> int:
        return 0 if self.best is None else len(self._checks) - 1 - self._checks.index(self.best)

    @property
    def checks_left(self) -> int | None:
        return None if self.num_checks is None else self.num_checks - len(self._checks)

    @property
    def spent(self) -> float:
        """The part of δ that has been used."""
        return math.fsum(check.delta for check in self._checks)

    @property
    def title(self) -> str:
        return self._target.distance.title

    def metrics(self) -> dict[str, float]:
        """The latest check as plain numbers, for any logger."""
        if self.best is None:
            return {}
        last, best = self._checks[-1], self.best
        figures = {"lower": last.lower, "upper": last.upper, "estimate": last.estimate}
        figures |= {"best_upper": best.upper, "best_step": best.step}
        return {f"{self.distance}/{name}": value for name, value in figures.items()}

    def plot(self, path: PathLike) -> None:
        """Draw the band over the steps: .png, .pdf or .svg."""
        from jaxbound.views.monitor import draw_monitor

        draw_monitor(path, self)

    def state_dict(self) -> dict[str, Any]:
        """What must be saved beside a training state, in JSON values."""
        checks = [vars(check) | {"warnings": [*check.warnings]} for check in self._checks]
        return {"version": _STATE_VERSION, "setting": self._setting(), "checks": checks}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved state. The monitor must be made with the same arguments."""
        try:
            version, setting = state["version"], state["setting"]
            checks = [Check(**c | {"warnings": tuple(c["warnings"])}) for c in state["checks"]]
        except (KeyError, TypeError) as error:
            raise ValueError(f"this is not the state of a Monitor ({error!r})") from None
        if version > _STATE_VERSION:
            raise ValueError(f"this Monitor state has version {version}; upgrade jaxbound")
        if setting != self._setting():
            raise ValueError(
                "this state belongs to a Monitor with other data, or another domain, distance, δ, "
                "num_checks or key; make the monitor with the same arguments"
            )
        self._checks = checks

    def _setting(self) -> str:
        target, method = self._target, self._target.method
        # An encoder's last digits differ between devices, so features are not compared.
        rows = method.features is None and rows_digest(np.asarray(target.distance.data))
        bandwidth = target.fit is None and target.options.get("bandwidth")
        key = np.asarray(stream(target.key, "monitor")).tolist()
        facts = (self.delta, self.num_checks, self.distance, target.space.domain, bandwidth, key)
        return hashlib.sha256(repr((facts, target.rows.shape, rows)).encode()).hexdigest()

    def __repr__(self) -> str:
        from jaxbound.views.monitor import monitor_text

        return monitor_text(self)
