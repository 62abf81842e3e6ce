"""What a report's checks find, and how often they accuse real rows, at δ = 0.05.

python -m scripts.check_cases [CASE ...] [--splits 40]
"""

import argparse
from collections.abc import Iterator

import numpy as np
import pandas as pd

import jaxbound as jb
from examples.fashion_mnist_data import load
from jaxbound.cli.main import prepare_process
from jaxbound.cli.training import FOR_TABLES
from scripts.flights import NUM_ROWS, NUM_TRAINING, split

RARE, IMAGES = 0.006, 20_000


def show(title: str, report: jb.Report, most: int = 2) -> None:
    print(f"{title}: {len(report.findings)} findings; --strict: {report.gate(strict=True)}")
    for finding in report.findings[:most]:
        print(f"    {finding}")


def real(splits: int = 40) -> None:
    """Other real rows as the samples."""
    accused = passed = 0
    for seed in range(splits):
        training, data, other = split(seed)
        report = jb.report(data, other, training=training, key=seed)
        show(f"split {seed}", report)
        accused += bool(report.findings)
        passed += report.gate(strict=True) == "pass"
    print(f"Of {splits} splits, {accused} have a finding, and {passed} pass --strict.")


def faulty_samples(
    training: pd.DataFrame, other: pd.DataFrame
) -> Iterator[tuple[str, pd.DataFrame]]:
    generator = np.random.default_rng(0)
    few = other.index.isin(generator.choice(other.dropna().index, int(RARE * NUM_ROWS), False))
    yield "0.6% out of range", other.assign(air_time=other.air_time.mask(few, -other.air_time))
    yield "0.6% off the grid", other.assign(dep_delay=other.dep_delay + 0.5 * few)
    never = {"carrier": other.carrier.mask(few, "AS"), "origin": other.origin.mask(few, "LGA")}
    yield "0.6% with an impossible pair", other.assign(**never)
    yield "0.6% training rows", pd.concat([other[~few], training[: few.sum()]])
    dropped = (training.dest.value_counts(normalize=True) - RARE).abs().idxmin()
    yield f"{dropped}, 0.6% of dest, dropped", other[other.dest != dropped]
    distance = other.distance.to_numpy(copy=True)
    generator.shuffle(distance[: int(0.03 * NUM_ROWS)])
    yield "3% with distance shuffled", other.assign(distance=distance)


def faults() -> None:
    """Other real rows with one small fault each."""
    training, data, other = split(0)
    for title, samples in faulty_samples(training, other):
        show(title, jb.report(data, samples, training=training))


def utility() -> None:
    """A label that 3% of the flights have: two hours late."""
    labelled = (part.assign(late=part.arr_delay > 120) for part in split(0))
    training, data, other = (part.drop(columns="arr_delay") for part in labelled)
    shuffled = other.assign(late=np.random.default_rng(0).permutation(other.late))
    for title, samples in (("a rare label kept", other), ("a rare label shuffled", shuffled)):
        report = jb.report(data, samples, training=training, target="late")
        print(f"{title}: min_utility=0.9: {report.gate(min_utility=0.9)}\n    {report.utility}")


def seen() -> None:
    """The training rows as the data."""
    training, _, other = split(0)
    copies = pd.concat([other[NUM_ROWS // 20 :], training[: NUM_ROWS // 20]])
    for title, samples in (("other real rows", other), ("5% copies", copies)):
        show(f"{title}, {NUM_TRAINING:,} seen", jb.report(training, samples, seen=True))


def groups(runs: int = 20) -> None:
    """A perfect generator of patients' rows, half of whose variance is the patient's own."""
    for count, size in ((20, 100), (100, 20)):
        accused = noted = 0
        for seed in range(runs):
            generator = np.random.default_rng(seed)
            own = np.repeat(generator.normal(size=(count, 3)), size, axis=0)
            rows = own + generator.normal(size=own.shape), generator.normal(0, 2**0.5, own.shape)
            data, samples = (pd.DataFrame(side, columns=[*"abc"]) for side in rows)
            patients = np.repeat(np.arange(count), size)
            accused += bool(jb.report(data, samples, groups=patients, key=seed).findings)
            noted += "groups=" in " ".join(jb.report(data, samples, key=seed).notes)
        print(
            f"{count} groups of {size} rows, {runs} runs: with groups=, {accused} have a finding; "
            f"without it, {noted} have the note."
        )


def images() -> None:
    """Fashion-MNIST's training images as the data, and again with noise as the samples."""
    data = load("train")[0][:IMAGES]
    noise = np.random.default_rng(0).integers(-2, 3, data.shape)
    show(
        "± 2 grey levels", jb.report(data, (data + noise).clip(0, 255).astype(np.uint8), seen=True)
    )


def trained() -> None:
    """The built-in model, trained at the defaults."""
    training, data, _ = split(0)
    schedule = jb.cosine_schedule(FOR_TABLES["timesteps"])
    samples = jb.sample(0, jb.train(0, schedule, training), schedule, NUM_ROWS)
    rules = ["sched_dep_time == 100 * hour + minute", "dep_time % 100 < 60"]
    report = jb.report(data, samples, training=training, rules=rules, target="arr_delay")
    show("jb.train", report, most=0)
    for finding in report.findings:
        print(f"    {finding}")
    route, local = ["origin", "dest"], samples.time_hour.dt.tz_convert("America/New_York").dt
    known = samples.merge(training[[*route, "distance"]].drop_duplicates(), how="inner")
    parts = local.month.eq(samples.month) & local.day.eq(samples.day) & local.hour.eq(samples.hour)
    print(f"    wrong distance: {NUM_ROWS - len(known)}; wrong time_hour: {(~parts).sum()}")
    print(f"    {report.utility}")
    for name, own in jb.report(data, samples, training=training, baselines=True).items():
        print(f"    {name}: detection {own.detection.estimate:.3f}, {own.copying.detected = }")


def _own_report(seed: int, table: pd.DataFrame, holdout: int) -> tuple[pd.DataFrame, jb.Report]:
    training, data = jb.split_rows(table, holdout, key=seed)
    schedule = jb.cosine_schedule(FOR_TABLES["timesteps"])
    samples = jb.sample(seed, jb.train(seed, schedule, training), schedule, holdout)
    return samples, jb.report(data, samples, training=training)


def bookings(count: int = 5000) -> None:
    """The built-in model on made-up bookings, which have two formulas and a look-up."""
    countries = {"Oslo": "NO", "Bergen": "NO", "Paris": "FR", "Lyon": "FR", "Rome": "IT"}

    def completed(rows: pd.DataFrame) -> pd.DataFrame:
        end, total = rows.start + pd.to_timedelta(rows.nights, "D"), rows.rate * rows.nights
        return rows.assign(end=end, total=total.round(2), country=rows.city.map(countries))

    for seed in range(5):
        rng = np.random.default_rng(seed)
        city = rng.choice(5, count, p=[0.25, 0.05, 0.4, 0.1, 0.2])
        columns = {
            "start": pd.Timestamp("2024") + pd.to_timedelta(rng.integers(366, size=count), "D"),
            "nights": rng.geometric(0.3, count).clip(max=14),
            "rate": (rng.lognormal(4.6, 0.35, count) * (1 + city / 8)).round(2),
            "city": np.array([*countries])[city],
        }
        samples, report = _own_report(seed, completed(pd.DataFrame(columns)), count // 5)
        show(f"{completed(samples).ne(samples).any(axis=1).sum()} broken samples", report)


def zeros(count: int = 2 * NUM_ROWS) -> None:
    """The built-in model on a column with 95% zeros, and a category of 3%."""
    rng = np.random.default_rng(0)
    age = rng.integers(18, 80, count)
    gain = np.where(rng.random(count) < age / 970, rng.lognormal(8, 1, count).round(), 0)
    kind = rng.choice(["a", "b", "c"], count, p=[0.6, 0.37, 0.03])
    table = pd.DataFrame({"age": age, "gain": gain, "kind": kind})
    samples, report = _own_report(0, table, NUM_ROWS)
    for name, rows in {"real rows": table, "samples": samples}.items():
        print(f"{name}: {rows.gain.eq(0).mean():.1%} zeros, {rows.kind.eq('c').mean():.1%} of c")
    show("jb.train", report)


def main() -> None:
    every = real, faults, utility, seen, groups, images, trained, bookings, zeros
    cases = {case.__name__: case for case in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(cases)}; default: all")
    parser.add_argument("--splits", type=int, help="default: 40 for real, and 20 for groups")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.cases if name not in cases]:
        parser.error(f"there is no case {unknown[0]!r}")
    prepare_process()
    for name in arguments.cases or cases:
        repeated = arguments.splits and name in ("real", "groups")
        cases[name](*([arguments.splits] if repeated else []))


if __name__ == "__main__":
    main()
