"""What a whole report rests on and covers, and what it proves of an order, in sentences."""

import itertools

from jaxbound.assess.report.result import Report, Reports
from jaxbound.views import text
from jaxbound.views.claims import assumption, scope_lines, subject_words
from jaxbound.views.findings import NO_PRIVACY
from jaxbound.views.scores_text import features_line


def sizes(report: Report) -> str:
    return f"{data_size(report)} against {report.num_samples:,} samples."


def data_size(report: Report) -> str:
    return f"{report.num_data:,} {'groups' if report.subject.grouped else report.unit} of data"


def scope(report: Report) -> tuple[str, ...]:
    unexamined = [text.listing(report.unexamined, 10)] if report.unexamined else []
    return tuple(scope_lines(report.subject, (*unexamined, *report.caveats)))


def shared_and_own_notes(reports: Reports) -> list[str]:
    """The notes that all reports have, once, and then the others under their model's name."""
    notes = {name: (*report.scope, *report.notes) for name, report in reports.items()}
    shared = [note for note in next(iter(notes.values())) if all(note in n for n in notes.values())]
    own = [f"{name}: {note}" for name in notes for note in notes[name] if note not in shared]
    return shared + own


def conditions(result: Report | Reports) -> str:
    several = isinstance(result, Reports) and len(result.reports) > 1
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
    chosen = "" if report.subject.seen else " To choose a model by these rows is to see them."
    found = [
        assumption(report.subject) + chosen,
        "The intervals are about the law behind the data, and not new places or later months. The "
        "gap to the finite data set itself may be smaller.",
    ]
    if report.pairs:
        found.append(
            "A pair is judged by its cross table of up to 8 cells a column, so a finer fault can "
            "lie within its upper end. The distance is between rows of ranks and categories."
        )
    if report.features:
        found.append(
            f"Everything is measured in features. {features_line(report.distance.encoder)}"
        )
    if report.copying is not None:
        found.append(
            "The test of nearest rows needs training and held-out rows split at random, row "
            "by row, with no duplicates removed afterwards (jb.split_rows, jaxbound split). After "
            f"a split by date or group an alarm may be false. {NO_PRIVACY}."
        )
    return tuple(map(text.plain, found))


def measure(result: Report | Reports) -> str:
    """Name what the reports are ranked by."""
    report = result.reports[0] if isinstance(result, Reports) else result
    return report.claim.subject.measure if report.columns else subject_words(report.claim.subject)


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
        if any(report.warnings for report in reports.values()):
            sentence += " A warning puts this in doubt."
    if copiers := [str(r.name) for r in reports.values() if r.repeats_training]:
        sentence += f" Last, for lying too near the training rows: {text.listing(copiers)}."
    return text.plain(sentence)
