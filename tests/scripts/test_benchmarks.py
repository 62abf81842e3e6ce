import pkgutil

from benchmarks.__main__ import SECTIONS, instruction_sets
from benchmarks.targets import TARGETS, target_rows
from benchmarks.timing import Report


def test_every_section_exists_and_every_target_has_one():
    for name, module in SECTIONS.items():
        assert callable(pkgutil.resolve_name(f"benchmarks.{module}:{name}"))
    assert {target.section for target in TARGETS} <= set(SECTIONS)


def test_a_target_is_met_missed_or_not_measured_and_only_on_its_platform():
    def chains(count, precision, seconds, ratios):
        rows = {"jaxbound": {"median s": seconds}}
        return Report(f"{count:,} chains of 1,000 steps, {precision}", rows, ratios)

    reports = [
        chains(5000, "highest", 9.0, {"share of the matmul rate": 0.79}),
        chains(10**6, "highest", 2.0, {"jaxbound against PyTorch": 2.5}),
        chains(10**6, "tf32", 2.0, {}),
    ]
    on_cpu, on_gpu = (
        [row[2:] for row in target_rows({"chains": reports}, platform)]
        for platform in ("cpu", "gpu")
    )
    assert on_cpu == [["", "≥ 1.5", "not measured"], ["0.79", "≥ 0.8", "MISSED"]]
    assert on_gpu == [["2", "≤ 3", "met"], ["2", "≤ 1.5", "MISSED"], ["2.5", "≥ 2", "met"]]


def test_instruction_sets_are_read_on_x86_and_arm():
    assert instruction_sets("flags\t: fpu avx512f avx2 fma\nbugs\t: sve\n") == "avx2 fma avx512f"
    assert instruction_sets("Features\t: fp asimd sve\n") == "asimd sve"
