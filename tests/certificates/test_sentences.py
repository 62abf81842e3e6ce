"""What a sentence says is true of the laws, when it is read by its own words.

The laws have a few atoms, so POT gives the distance for whichever subject the sentence names.
"""

import re

import numpy as np
import ot
import pytest

import jaxbound as jb

ROWS, DELTA = 400, 0.02
OPTIONS = ["clip", "scale", "features", "condition", "groups", "seen"]


class Case:
    """Atoms (label, value) with a law for the data and one for the samples."""

    def __init__(self, seed, options):
        rng, self.options = np.random.default_rng(seed), options
        self.labels, self.values = np.array([0, 0, 1, 1, 1]), rng.uniform(0, 10, 5)
        self.data, self.samples = rng.dirichlet(np.full(5, 3), 2)
        if "condition" in options:  # the samples swap what the two labels mean
            self.values[:4] = 1, 9, 1, 9
            self.data, self.samples = (
                rng.dirichlet([18, 2, 2, 18, 1]),
                rng.dirichlet([2, 18, 18, 2, 1]),
            )
        if "clip" in options:  # only samples lie outside the domain
            self.values[-1], self.data = 1000, np.append(self.data[:4] / self.data[:4].sum(), 0)
        for label in (0, 1) if "condition" in options else ():  # one law of labels
            own = self.labels == label
            self.samples[own] *= self.data[own].sum() / self.samples[own].sum()
        self.sizes = np.array([1, 5, 1, 5, 1] if "groups" in options else [1] * 5)
        atoms = rng.choice(5, ROWS, p=self.data)
        groups = np.repeat(np.arange(ROWS), self.sizes[atoms])
        self.x = self.values[atoms[groups], None]
        if "condition" in options:
            laws = [self.samples * (self.labels == label) for label in self.labels[atoms[groups]]]
            self.y = self.values[[rng.choice(5, p=law / law.sum()) for law in laws], None]
        else:
            self.y = self.values[rng.choice(5, ROWS, p=self.samples), None]
        asked = {"clip": True, "scale": "range", "features": np.sqrt, "seen": True}
        asked |= {"condition": self.labels[atoms[groups]], "groups": groups}
        self.keywords = {name: asked[name] for name in options}
        self.top = 10**0.5 if "features" in options else 10
        self.domain = jb.Box(0, self.top, shape=(1,))

    def distance(self, sentence):
        """The W1 that the sentence names."""
        values, weight, data = self.values, self.top, self.data
        if "features" in sentence:
            values = np.sqrt(values)
        if "clipped" in sentence:
            values = values.clip(0, self.top)
        if "scaled" in sentence:
            values, weight = values / self.top, 1
        if "group-weighted" not in sentence:
            data = data * self.sizes / (data @ self.sizes)
        points = np.stack([values, weight * self.labels * ("joint" in sentence)], axis=1)
        return ot.emd2(data, self.samples, ot.dist(points, points, "euclidean"))

    def holds(self, sentence, lower, upper):
        return float(lower) - 1e-9 <= self.distance(sentence) <= float(upper) + 1e-9


def cases():
    rng = np.random.default_rng(0)
    mixed = [rng.choice(OPTIONS, 3, replace=False).tolist() for _ in range(8)]
    chosen = [[], *([option] for option in OPTIONS), *mixed]
    return [(seed, o) for seed, o in enumerate(chosen) if not {"seen", "condition"} <= set(o)]


def stated_ends(summary):
    if found := re.search(r"to be (\S+) to (\S+),", summary):
        return found.groups()
    side, end = re.search(r"to be at (least|most) ([\d.e-]*\d)", summary).groups()
    return (end, "inf") if side == "least" else (0, end)


def watch(case):
    monitor = jb.Monitor(case.x, case.domain, DELTA, **case.keywords)
    result = monitor.update(case.y, 1)
    heading, _, row = str(monitor).splitlines()[:3]
    return monitor, result, case.holds(heading, *row.split()[1:3])


@pytest.mark.parametrize(("seed", "options"), cases())
def test_every_sentence_holds_of_what_it_names(seed, options):
    case = Case(seed, options)
    monitor, result, heading_holds = watch(case)
    assert heading_holds
    assert case.holds(result.summary, *stated_ends(result.summary))
    line = re.search(r"^(.*) is in \[(\S+), (\S+)\]", str(result), re.MULTILINE)
    assert case.holds(*line.groups())
    if found := re.search(r"is at least ([\d.e-]*\d)", result.verdict):
        assert case.holds(result.verdict, found[1], "inf")
    for frame in (monitor.to_frame(), result.to_frame()):
        assert case.holds(*frame.loc[0, ["distance", "lower", "upper"]])
    assert ("replayed" in result.summary) == ("seen" in options)
    assert result.assumption in str(result)


@pytest.mark.parametrize("option", OPTIONS[:-1])
def test_a_heading_that_omits_its_subject_is_caught(option, monkeypatch):
    monkeypatch.setattr(jb.Monitor, "title", "W1")
    assert not all(watch(Case(seed, [option]))[2] for seed in range(4))


def test_models_are_ordered_by_estimate_and_none_leads_without_proof():
    x, y = np.random.default_rng(0).uniform(-1, 1, (2, 2000, 1))
    result = jb.compare(x, {"zeros": np.zeros((20, 1)), "good": y * 0.8}, jb.Box(-1, 1, shape=(1,)))
    assert result.ranking == ["good", "zeros"] == result.to_frame()["model"].tolist()
    assert (result.relation("good", "zeros"), result.lead("good", "zeros")) == ("undecided", 0)
    assert not re.search(r"best first|leads|is closer", str(result))


@pytest.mark.parametrize("call", [jb.certify_samples, jb.compare, jb.Monitor, jb.report])
def test_a_misspelt_keyword_is_an_error(call):
    required = {"domain": None} if call is jb.certify_samples else {}
    with pytest.raises(TypeError, match="trainig"):
        call(None, None, delta=0.05, **required, trainig=None)
    with pytest.raises(TypeError, match="trainig"):
        jb.certify(None, jb.linear_schedule(2), None, 0.05, trainig=None)
