"""What each release offered is still there, and gives the same results.

Samples and estimates are pinned closely. A bound may move an interval's ends by a part of its
width, and a sentence may be reworded.
"""

import json
from pathlib import Path

import pytest
import sklearn
from packaging.version import Version

from tests.released import first, second

FIRST, SECOND = (
    json.loads(Path(__file__).with_name(f"{name}.json").read_text(encoding="utf-8"))
    for name in ("first", "second")
)
ENDS = {"lower", "upper", "sampling_error", "transport_gap", "worst_share", "accuracy", "limit"}
ENDS |= {"near_limit", "w1/lower", "w1/upper", "w1/best_upper"}
# These follow from the ends, from the wording or from the machine, so only their keys are pinned.
FREE = {"findings", "events", "listed", "differs", "relations", "grade", "witness", "forecast"}
FREE |= {"shares", "examples", "notes", "assurances", "assumptions", "cautions", "example"}
FREE |= {"leaning", "versions", "arguments", "inputs"}
UNPINNED = {("distance", "shared_rows")}  # a report counted rows of equal ranks as identical
if Version(sklearn.__version__) < Version("1.9"):  # its trees differ, in the release too
    UNPINNED.add(("detection", "estimate"))

# What functions took through a ** parameter, whose own name is no promise.
METHOD = "training clip scale bandwidth solver condition condition_domain condition_diameter "
METHOD += "per_column sliced"
EXPECTATION = "key num_samples mesh block_size"
THEOREM = "key lipschitz num_mc_samples num_chains num_trajectories precision block_size mesh "
FORWARDED = dict.fromkeys(["certify", "certify_samples", "compare", "Monitor"], METHOD)
FORWARDED |= dict.fromkeys(["initial_gap_term", "step_noise_term", "lemma_3_5"], EXPECTATION)
FORWARDED |= {"special_case_bound": THEOREM + "progress"}
# Programs read these results and do not make them, so the order of their fields is free.
RESULTS = ("Certificate", "ColumnCertificates", "SlicedCertificate", "Comparison", "Report")


def differences(new, old, path, slack=0.1):
    """Yields each place where a result breaks the promise."""
    name = next(step for step in reversed(path) if isinstance(step, str))
    free = not FREE.isdisjoint(path) or path[-2:] in UNPINNED
    free |= name == "delta" and "distance" in path  # one part of a report's δ
    if free and (new is None or old is None):
        return
    if isinstance(old, dict):
        yield from ((*path, key, "is gone") for key in old.keys() - new.keys())
        if isinstance(old.get("upper"), float):
            slack = (old["upper"] - old["lower"]) / 3
        for key in old.keys() & new.keys():
            yield from differences(new[key], old[key], (*path, key), slack)
    elif isinstance(old, list):
        for index, pair in enumerate(zip(new, old, strict=not free)):
            yield from differences(*pair, (*path, index), slack)
    elif free or (isinstance(old, str) and " " in old):
        return
    elif isinstance(old, float):  # JAX's normal draws differ by 2e-5 between its versions
        if new != pytest.approx(old, rel=2e-4, abs=slack if name in ENDS else 1e-6):
            yield (*path, new, old)
    elif new != old:
        yield (*path, new, old)


def test_a_moved_estimate_a_far_end_and_a_lost_key_are_noticed():
    old = {"lower": 0.2, "upper": 0.5, "estimate": 0.3, "verdict": "They differ."}
    assert not [*differences(old | {"upper": 0.45, "verdict": "Different."}, old, ("x",))]
    for new in (old | {"estimate": 0.301}, old | {"lower": 0.0}, {"lower": 0.2, "upper": 0.5}):
        assert [*differences(new, old, ("x",))]


@pytest.mark.parametrize(("release", "count"), [(FIRST, 53), (SECOND, 64)], ids=["first", "second"])
def test_every_export_argument_attribute_and_flag_remains(release, count):
    surface, lost = second.surface(), []
    assert len(release["surface"]) == count
    for name, old in release["surface"].items():
        new = surface[name]
        if release is FIRST or name not in RESULTS:
            assert new["positional"][: len(old["positional"])] == old["positional"], name
        forwarded = [] if new.get("takes any keyword") else FORWARDED.get(name, "").split()
        lost += [(name, word) for word in {*old["keywords"], *forwarded} - {*new["keywords"]}]
        lost += [(name, word) for word in {*old["attributes"]} - {*new["attributes"]}]
    assert not lost


@pytest.mark.filterwarnings("ignore:These 5 diffusion steps")
def test_the_first_releases_results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert not [*differences(first.results(), FIRST["results"], ("results",))]


def test_the_second_releases_results_and_their_attributes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results, attributes = second.results()
    assert not [*differences(json.loads(json.dumps(results)), SECOND["results"], ("results",))]
    lost = {name: {*old} - {*attributes[name]} for name, old in SECOND["attributes"].items()}
    assert not {name: names for name, names in lost.items() if names}


@pytest.mark.parametrize("name", ["plain", "features"])
def test_a_stored_monitor_goes_on(name):
    watch, state = second.monitors()[name], SECOND["states"][name]
    watch.load_state_dict(state)
    assert [(c.step, c.upper) for c in watch.checks] == [
        (c["step"], c["upper"]) for c in state["checks"]
    ]
    share = 1 / 3 if name == "plain" else 1 / (3 * 4)
    assert watch.update(second.NARROW, 30).delta == pytest.approx(0.05 * share)
    assert watch.best.step == 20
