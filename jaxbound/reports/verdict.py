"""What the measurements come to: a grade, an order, and the verdict in one sentence."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Literal, TypeVar

from jaxbound.certificates.claim import REPLAY, Claim, assumption, scope_lines, subject_words
from jaxbound.certificates.comparison import Order, Ranking
from jaxbound.certificates.embedding import features_line
from jaxbound.reports import claims
from jaxbound.reports.claims import Finding, Statement, distance_words
from jaxbound.reports.copying import NO_PRIVACY
from jaxbound.reports.measured import Measured
from jaxbound.reports.parts import Check
from jaxbound.runtime import text
from jaxbound.runtime.text import percent_down, percent_up
from jaxbound.stats.budget import Share

Grade = Literal["wrong", "doubt", "inconclusive", "good"]
FIRST_FINDINGS = 4  # of each kind, in the text and on the page
_LOW_VARIETY = "the samples have low variety: they too often repeat rows that chance also gives"
_DIFFER = "the samples are proved to differ from the data"


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Verdict(Measured):
    """The measurements, with what they prove."""

    @functools.cached_property
    def claim(self) -> Claim:
        """The bound on the worst column or pair, or without columns on the distance."""
        return claims.worst_share(self) or claims.distance(self)

    @property
    def worst_share(self) -> tuple[float, float] | None:
        """An interval for the most that any compared column or pair is off by."""
        return (self.claim.lower, self.claim.upper) if self.columns else None

    @property
    def unexamined(self) -> tuple[str, ...]:
        """The columns, categories and classes that no upper bound covers."""
        columns = claims.columns_left_out(self) + claims.values_left_out(self.columns)
        return (*columns, *claims.classes_left_out(self))

    @property
    def leaves_out(self) -> tuple[str, ...]:
        """All that the report does not cover, though a reader might think so."""
        return self.unexamined + self.caveats

    @property
    def grade(self) -> Grade:
        """The verdict in a word. It is "good" only where the samples are shown to be close."""
        if self.warnings:
            return "doubt"
        if self.findings:
            return "wrong"
        parts = ("column", "pair") if self.columns else ("distance", "class")
        reservations = (
            not all(own.is_good for own in claims.ceilings(self) if own.part in parts),
            self.copying is not None and not self.copying.can_tell,
            self.too_few or self.num_dropped or any(fact.holds for fact in self.facts),
            self.possible_quantities or claims.classes_left_out(self),
            claims.merged_beyond(self, claims.CLOSE_SHARE),
            self.loses_utility,
        )
        return "inconclusive" if any(reservations) else "good"

    @functools.cached_property
    def findings(self) -> tuple[Finding, ...]:
        """What is proved wrong: leaks; columns, pairs and checks; classes; whole rows."""
        return claims.findings(self)

    @property
    def assurances(self) -> tuple[Statement, ...]:
        """What is proved to be close to the data."""
        good = (own for own in claims.ceilings(self) if own.is_good)
        worded = ((text.capital(claims.ceiling_words(self, own)), own) for own in good)
        return tuple(Statement(f"{words}.", *own[:3]) for words, own in worded)

    @property
    def inconclusive(self) -> tuple[Statement, ...]:
        """Bounds too wide to assure anything, and tests that cannot tell."""
        wide = (own for own in claims.ceilings(self) if not own.is_good)
        found = [Statement(claims.too_wide(self, own), *own[:3]) for own in wide]
        if self.detection is not None and not any(self.detection.num_fitted):
            found.append(Statement(self.detection.finding, "detection"))
        if self.copying is not None and not self.copying.can_tell:
            found.append(Statement(self.copying.finding, "copying"))
        return tuple(found)


Ranked = TypeVar("Ranked", bound=Verdict, covariant=True)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Lineup(Mapping[Hashable, Ranked]):
    """Verdicts by name, in the order of their ranking."""

    reports: tuple[Ranked, ...]
    delta: float
    shares: tuple[Share, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "reports", tuple(self[name] for name in self.ranked.order))

    @functools.cached_property
    def ranked(self) -> Ranking:
        """The order, and what is proved of it."""
        copiers = [report.name for report in self.reports if report.leaks]
        # Without columns the claim is a distance, whose own estimate is biased.
        guesses = {r.name: r.distance.squared_energy or 0.0 for r in self.reports if not r.columns}
        return Ranking({r.name: r.claim for r in self.reports}, last=copiers, guesses=guesses)

    def __getitem__(self, name: Hashable) -> Ranked:
        return {report.name: report for report in self.reports}[name]

    def __iter__(self) -> Iterator[Hashable]:
        return (report.name for report in self.reports)

    def __len__(self) -> int:
        return len(self.reports)

    @property
    def models(self) -> tuple[Ranked, ...]:
        """The reports that are not baselines."""
        return tuple(report for report in self.reports if not report.is_baseline)

    @property
    def ranked_by(self) -> str:
        return "share" if self.reports[0].columns else "distance"

    def relation(self, first: Hashable, second: Hashable) -> Order:
        """Say whether ``first`` is proved "closer" or "farther" than ``second``, or "undecided"."""
        return self.ranked.relation(first, second)

    @property
    def leader(self) -> Hashable | None:
        """The first model's name, if it is proved closer than every other, with no warning."""
        first, *others = self.models
        ahead = others and all(self.relation(first.name, own.name) == "closer" for own in others)
        return first.name if ahead and not any(own.warnings for own in self.models) else None


def each_of(result: Verdict | Lineup) -> tuple[Verdict, ...]:
    """Return the verdicts of a result, baselines included."""
    return result.reports if isinstance(result, Lineup) else (result,)


def summary(result: Verdict | Lineup) -> Statement:
    """The verdict on one report, or on the first model of several."""
    report = result.models[0] if isinstance(result, Lineup) else result
    verdict = _verdict(report)
    words = f"{_place(result)}: {verdict}" if isinstance(result, Lineup) else text.capital(verdict)
    if report.subject.grouped:
        words += " (each group counts equally)"
    sentences = [f"{words}."]
    models = result.models if isinstance(result, Lineup) else ()
    if leaking := [str(own.name) for own in models if own.leaks]:
        sentences.insert(0, f"Real {report.unit} or identifiers leak from {text.listing(leaking)}.")
    if report.unlike_training:
        names = text.listing(report.unlike_training, 3)
        sentences.append(f"The training and held-out rows differ in {names} (see the notes).")
    if any(own.warnings for own in each_of(result)):
        sentences.insert(0, "In doubt (see the warning).")
    if report.unexamined:
        sentences.append(f"Not examined: {text.listing(report.unexamined, 3)}.")
    if report.subject.seen and not report.findings:
        sentences.append(REPLAY)
    claim = verdict.claim and dataclasses.replace(verdict.claim, leaves_out=report.unexamined)
    return Statement(" ".join(sentences), verdict.part, verdict.subject, claim)


def _place(reports: Lineup) -> str:
    first, *others = reports.models
    if reports.leader is not None:
        return f"{first.name} is proved to lead the models"
    if not others:
        place = f" is number {reports.reports.index(first) + 1} of {len(reports)} by estimate"
        return f"{first.name}{place if len(reports) > 1 else ''}"
    among = ", of those with no leak," if others[-1].leaks and not first.leaks else ""
    return f"No model is proved to lead. First by estimate{among} is {first.name}"


def _verdict(report: Verdict) -> Statement:
    """Lead with the gravest thing: a leak, whether it is proved or counted."""
    leak = next((fact for fact in report.facts if fact.leak and fact.fails), None)
    if leak and not report.repeats_training:
        return Statement(f"{leak.words}, so do not share them", "copying")
    first = next(iter(report.findings), None)
    if first is None or first.part in ("column", "pair"):
        words = _members(report, first) if first else _nothing_wrong(report)
        return Statement(words, "share" if report.columns else "distance", (), report.claim)
    if first.part == "class":
        labels = [str(own.subject[0]) for own in report.findings if own.part == "class"]
        words = f"{_DIFFER} in {len(labels):,} of {len(report.classes):,} classes"
        words += f"; start with {text.listing(labels)}"
    elif first.part == "copying":
        words = _copying(report)
    else:
        words = _check(report, first.check) if first.check else _whole_rows(report, first)
    return Statement(words, first.part, first.subject, first.claim)


def _at_most(report: Verdict) -> str:
    members = "examined " * bool(report.claim.leaves_out) + claims.member_words(report)
    most = percent_up(report.claim.upper)
    return f"no {members} is off by more than {most} of rows, at thresholds or in categories"


def _members(report: Verdict, first: Finding) -> str:
    start, claim = " and ".join(map(str, first.subject)), report.claim
    if not claim.lower:
        return f"{_DIFFER} in {start}, though {_at_most(report)}; more rows would give the size"
    counts = [
        f"{count:,} of {total:,} {part if total == 1 else f'{part}s'}"
        for part, total in (("column", len(report.columns)), ("pair", len(report.pairs)))
        if (count := sum(f.part == part for own in report.findings for f in (own, *own.joined)))
    ]
    return (
        f"{_DIFFER}, with findings in {' and '.join(counts)}, by {percent_down(claim.lower)} to "
        f"{percent_up(claim.upper)} of rows at worst; start with "
        f"{'the pair ' if first.part == 'pair' else ''}{start}"
    )


def _copying(report: Verdict) -> str:
    unit, copying = report.unit, report.copying
    if copying is not None and copying.lacks_variety and not report.repeats_training:
        return _LOW_VARIETY
    if not report.repeats_training:
        return (
            "the samples are not proved to differ from the data in any other way, but they lean "
            f"toward the training {unit}, so check for overfitting"
        )
    exact = any(check.copying and check.variant == "exact" for check in report.checks)
    found = f"{'repeat' if exact else 'lie near'} training {unit} more often than real {unit} do"
    if copying is not None and copying.shows_copies:
        found = f"copy training {unit}"
    elif not any(check.copying for check in report.checks):
        found = f"nearly copy training {unit}, not held-out ones, more often than chance allows"
    where = "the matches" if copying is not None and copying.matches else "the check's rows"
    return f"the samples {found}, so look at {where} before you share them"


def _check(report: Verdict, check: Check) -> str:
    if check.leaks:
        return f"{check.sample_count:,} of the samples {check.event}, so do not share them"
    if check.lacks_variety:
        return _LOW_VARIETY
    count = sum(finding.part == "check" for finding in report.findings)
    checks = "a check" if count == 1 else f"{count:,} checks"
    return (
        f"the samples are proved to fail {checks} more often than real {report.unit} do; start "
        f"with the {check.sample_count:,} that {check.event}"
    )


def _whole_rows(report: Verdict, first: Finding) -> str:
    """Cite the part that proved the difference."""
    if first.part == "detection":
        proof = f"by a classifier, at least {percent_down(first.size)} of them would have to change"
    elif first.size:
        proof = distance_words(report)
    else:
        proof = "an exact test shows it, and more rows are needed to say by how much"
    if report.columns:
        return (
            f"{_DIFFER} as whole rows, though no one column or pair is: {proof}; look for rules "
            "that tie columns together exactly"
        )
    look = "; a page with show_rows=True shows what they lack" if report.images else ""
    return f"{_DIFFER}: {proof}{look}"


def _nothing_wrong(report: Verdict) -> str:
    bound = _at_most(report) if report.columns else distance_words(report)
    parts = ("column", "pair") if report.columns else ("distance",)
    if report.num_dropped:
        return "the samples differ from the held-out rows, but not clearly from the training rows"
    words = f"nothing is proved wrong, and {bound}"
    ceilings = (own for own in claims.ceilings(report) if own.part in parts)
    if report.too_few or any(own.claim.upper > own.close for own in ceilings):
        few = f"there are too few {report.unit} to tell: " if report.too_few else ""
        words = f"nothing is proved wrong, but {few}it is only proved that {bound}"
        words += f"; more {report.unit} would say more"
    if fact := next((fact for fact in report.facts if fact.holds), None):
        return f"{fact.caution}; otherwise {words}"
    if (utility := report.utility) and report.loses_utility:
        return (
            f"{words}; but a model of {utility.target} that learns from them has an estimated "
            f"{utility.metric} of {utility.synthetic:.2f}, where real rows give {utility.real:.2f}"
        )
    if report.possible_quantities:
        return f"{words}; but {claims.on_quantities(report)}"
    if merged := claims.merged_beyond(report, claims.CLOSE_SHARE):
        return f"{words}; but {text.listing([*merged])} may be far off in the rarer categories"
    if report.copying is not None and not report.copying.can_tell:
        return f"{words}; but the test for copying cannot tell"
    if not report.tests_copying:
        return f"{words}; to test for copying, give the training {report.unit}"
    return words


def data_size(report: Verdict) -> str:
    return f"{report.num_data:,} {report.independent} of data"


def scope(report: Verdict, with_left_out: bool = True, said: bool = True) -> list[str]:
    """Say which distribution is meant, and what is left out. ``said`` skips the summary's part."""
    replay = report.subject.seen and not (said and not report.findings)
    listed = report.unexamined[4 * said :] and [text.listing(report.unexamined, 10)]
    subject = dataclasses.replace(report.subject, seen=replay)
    return scope_lines(subject, (*listed, *report.caveats) if with_left_out else ())


def merged_notes(reports: Sequence[Verdict], with_scope: bool = False) -> list[str]:
    """Return the notes that all reports have, once, and the others under their model's name."""
    notes = {
        own.name: (*(scope(own, said=False) if with_scope else ()), *own.notes) for own in reports
    }
    shared = [note for note in notes[reports[0].name] if all(note in n for n in notes.values())]
    own = [f"{name}: {note}" for name in notes for note in notes[name] if note not in shared]
    return shared + own


def first_findings(report: Verdict, most: int) -> tuple[list[Finding], list[Finding]]:
    """Return the first few findings of each kind, so that none buries the rest, and the others."""
    shown: list[Finding] = []
    folded: list[Finding] = []
    counts = Counter[str]()
    for finding in report.findings:
        counts[finding.kind] += 1
        of_many = finding.part == "check" and finding.kind not in ("rule", "repeat")
        allowed = most // 2 if of_many else most
        (folded if counts[finding.kind] > allowed else shown).append(finding)
    return shown, folded


def suspicions(report: Verdict) -> list[Check]:
    """Return the unproved checks that deserve a look: broken rules first, then plain excesses."""
    checks = [check for check in report.checks if not check.proved]
    excesses = [check for check in checks if check.in_excess and not check.breaks_rule]
    return [check for check in checks if check.breaks_rule] + excesses[:FIRST_FINDINGS]


def counted_facts(report: Verdict) -> list[str]:
    """Word the counted facts, but for those that a check has said already."""
    proved = {(c.kind, c.columns) for c in report.checks if c.proved or c.breaks_rule}
    return [f"{f.words}." for f in report.facts if (f.kind, f.columns) not in proved]


def conditions(result: Verdict | Lineup) -> str:
    count = len(each_of(result))
    whose = f", for all {count} generators," if count > 1 else ""
    sentence = (
        f"All intervals, findings and alarms here{whose} hold at once with probability "
        f"{text.confidence(result.delta)}, over the draw of the rows"
    )
    if isinstance(result, Verdict) and result.name is not None:
        return f"{sentence}: δ = {result.delta:.3g} is this generator's equal share of the whole δ."
    return f"{sentence}."


def assumptions(result: Verdict | Lineup) -> tuple[str, ...]:
    report = each_of(result)[0]
    chosen = "" if report.subject.seen else " To choose a model by these rows is to see them."
    found = [
        assumption(report.subject) + chosen,
        "The intervals are about the distribution behind the data, and not new places or later "
        "months. The gap to the finite data set itself may be smaller.",
    ]
    if report.pairs:
        found.append(
            "A pair is judged by its cross table of up to 8 cells a column, so a finer fault can "
            "lie within its upper bound. The distance is between rows of ranks and categories."
        )
    if report.features:
        found += [f"Everything is measured in features. {features_line(report.distance.encoder)}"]
    if report.copying is not None:
        found.append(
            "The test of nearest rows needs training and held-out rows split at random, row "
            "by row, with no duplicates removed afterwards (jb.split_rows, jaxbound split). After "
            f"a split by date or group an alarm may be false. {NO_PRIVACY}."
        )
    return tuple(map(text.plain, found))


def measure(result: Verdict | Lineup) -> str:
    """Name what the reports are ranked by."""
    report = each_of(result)[0]
    return report.claim.subject.measure if report.columns else subject_words(report.claim.subject)


def ranking(reports: Lineup) -> str:
    """What is proved, with the generators that beat the same others named together."""
    sentence = reports.ranked.sentence(measure(reports))
    if copiers := [str(r.name) for r in reports.values() if r.leaks]:
        sentence += f" Last, for leaking real rows or identifiers: {text.listing(copiers)}."
    return text.plain(sentence)
