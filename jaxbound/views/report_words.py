"""What a whole report means, in sentences."""

import itertools

from jaxbound.assess.report.result import Report, Reports
from jaxbound.views import text
from jaxbound.views.findings import NO_PRIVACY, distance_words
from jaxbound.views.text import percent_down, percent_up

_LITTLE_SHOWN = 0.25  # an upper end above this share of rows leaves room for gross faults


def summary(result: Report | Reports) -> str:
    reports = result.reports if isinstance(result, Reports) else (result,)
    doubt = "In doubt (see the warning). " * any(report.warnings for report in reports)
    if isinstance(result, Report):
        verdict = _verdict(result)
        return f"{doubt}{verdict[0].upper()}{verdict[1:]}."
    best = next(report for report in reports if not report.is_baseline)
    alone = sum(not report.is_baseline for report in reports) == 1
    place = f"is number {reports.index(best) + 1} of {len(reports)}" if alone else "leads"
    return f"{doubt}{best.name} {place}{'' if alone else ' the models'}: {_verdict(best)}."


def _verdict(report: Report) -> str:
    """What is proved, how large it is, and what to do next."""
    if not report.findings:
        return _nothing_wrong(report)
    first = report.findings[0]
    if first.part == "copying" and report.copying and report.copying.copied:
        return "the samples copy training rows, so look at the matches before you share them"
    if first.part == "copying":
        return (
            "the samples are not proved to differ from the data, but they lean toward the "
            "training rows, so check for overfitting"
        )
    if first.part in ("column", "pair") and report.worst_share:
        start = f"{'the pair ' * (first.part == 'pair')}{' and '.join(map(str, first.subject))}"
        return (
            f"the samples are proved to differ from the data in {_faulty(report)}, by "
            f"{_span(*report.worst_share)} of rows at worst; start with {start}"
        )
    if first.part == "class":
        labels = tuple(str(f.subject[0]) for f in report.findings if f.part == "class")
        return (
            f"the samples are proved to differ from the data in {len(labels):,} of "
            f"{len(report.classes):,} classes; start with {text.listing(labels)}"
        )
    if report.columns:
        return (
            "the samples are proved to differ from the data as whole rows, though in no one "
            "column or pair; look for rules that tie columns together exactly"
        )
    look = "; the page shows the images that they lack" if report.images else ""
    return f"the samples are proved to differ from the data: {distance_words(report)}{look}"


def _span(lower: float, upper: float) -> str:
    return f"{percent_down(lower)} to {percent_up(upper)}"


def _faulty(report: Report) -> str:
    counts = [
        f"{count:,} of {total:,} {part}{'s' * (total != 1)}"
        for part, total in (("column", len(report.columns)), ("pair", len(report.pairs)))
        if (count := sum(finding.part == part for finding in report.findings))
    ]
    return " and ".join(counts)


def _nothing_wrong(report: Report) -> str:
    if report.worst_share:
        upper, parts = report.worst_share[1], "column or pair" if report.pairs else "column"
        found = f"no {parts} is off by more than {percent_up(upper)} of rows"
        wide = upper > _LITTLE_SHOWN
    else:
        found, wide = distance_words(report), report.distance.grade != "close"
    if wide:
        return (
            f"nothing is proved wrong, but it is only proved that {found}; more rows would say more"
        )
    step = "; to test for copying, give the training rows" if report.copying is None else ""
    return f"nothing is proved wrong, and {found}{step}"


def assurances(report: Report) -> tuple[str, ...]:
    """What is proved right, of the parts in which nothing is proved wrong."""
    found = []
    for results, one, claim in (
        (report.columns, "column", "is a threshold or a set of categories"),
        (report.pairs, "pair", "is the cross table"),
    ):
        uppers = [result.upper for result in results.values() if not result.lower]
        if uppers and max(uppers) < 1:
            other = "" if len(uppers) == len(results) else "other "
            found.append(
                f"In no {other}{one} {claim} off by more than {percent_up(max(uppers))} of rows."
            )
    if not report.distance.lower > 0:
        words = distance_words(report)
        found.append(f"{words[0].upper()}{words[1:]}.")
    uppers = [result.upper for result in report.classes.values() if not result.differs]
    if uppers and max(uppers) < (report.distance.largest or 0):
        other = "" if len(uppers) == len(report.classes) else "other "
        found.append(f"In no {other}class is the distance above {text.round_up(max(uppers))}.")
    return tuple(found)


def conditions(result: Report | Reports) -> str:
    several = isinstance(result, Reports) and len(result) > 1
    whose = (
        f", for all {len(result)} generators," if isinstance(result, Reports) and several else ""
    )
    sentence = (
        f"All intervals, findings and alarms here{whose} hold at once with probability "
        f"{text.confidence(result.delta)}, over the draw of the rows"
    )
    if isinstance(result, Report) and result.name is not None:
        return f"{sentence}: δ = {result.delta:.3g} is this generator's equal share of the whole δ."
    return f"{sentence}."


def assumptions(result: Report | Reports) -> tuple[str, ...]:
    report = result.reports[0] if isinstance(result, Reports) else result
    found = [
        "The data are independent rows that played no part in training or choosing the generator, "
        "and the samples are independent draws from it.",
        "The intervals are about the population that the held-out rows were drawn from. After a "
        "random split that is this data set's own rows, not new places or later months.",
    ]
    if report.pairs:
        found.append(
            "A pair is judged by its cross table of up to 8 cells a column, so a finer fault can "
            "lie within its upper end. The distance is between rows of ranks and categories."
        )
    if report.features:
        found.append(f"Everything is measured in the features of {report.features}.")
    if report.copying is not None:
        found.append(
            "The test for copying needs training and held-out rows that were split at random, row "
            "by row, with no duplicates removed afterwards (jb.split_rows, jaxbound split). After "
            f"a split by date or group an alarm may be false. {NO_PRIVACY}."
        )
    return tuple(found)


def measure(reports: Reports) -> str:
    if reports.ranked_by == "share":
        return "the worst column or pair"
    return reports.reports[0].distance.title


def ranking(reports: Reports) -> str:
    """What is proved, with the generators that beat the same others named together."""
    names = sorted(reports, key=lambda name: reports.interval(name)[0])
    beaten = {a: tuple(b for b in names if reports.relation(a, b) == "closer") for a in names}
    claims = []
    for losers, group in itertools.groupby(
        sorted(names, key=lambda a: -len(beaten[a])), beaten.get
    ):
        if losers:
            winners = [*map(str, group)]
            verb = "is" if len(winners) == 1 else "are"
            claims.append(
                f"{text.listing(winners)} {verb} closer than {text.listing([*map(str, losers)])}"
            )
    settled, pairs = sum(map(len, beaten.values())), len(names) * (len(names) - 1) // 2
    if not claims:
        sentence = f"By {measure(reports)}, no order is proved: the intervals overlap."
    else:
        rest = "" if settled == pairs else " The rest of the order is not proved."
        sentence = f"By {measure(reports)}, it is proved that {'; '.join(claims)}.{rest}"
    copiers = [str(r.name) for r in reports.values() if r.copying and r.copying.copied]
    return f"{sentence} Last, for copying: {text.listing(copiers)}." if copiers else sentence
