import pkgutil
import sys

import jax

from benchmarks.__main__ import SECTIONS, instruction_sets, section_reports
from benchmarks.targets import TARGETS, target_rows
from benchmarks.timing import Effort, Report
from scripts.accelerator import Stage, run_stage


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


def test_a_section_that_lacks_a_package_or_a_second_process_is_skipped(monkeypatch):
    skipped, effort = {}, Effort(1, 50)
    monkeypatch.setitem(sys.modules, "ot", None)
    monkeypatch.delitem(sys.modules, "benchmarks.transport", raising=False)
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    for name in ("transport", "largest"):
        assert not list(section_reports(name, effort, skipped))
    assert "ot" in skipped["transport"]
    assert "TPU" in skipped["largest"]


def test_an_accelerators_stage_keeps_its_figures_when_it_fails_or_is_late(tmp_path):
    result = tmp_path / "result.json"
    write = f"import pathlib; pathlib.Path({str(result)!r}).write_text('[1]')"

    def outcome(program, seconds=60.0, needs="jax"):
        entry = run_stage(Stage("", ["-S", "-c", program], 60, needs), seconds, result)
        return entry["status"].split()[0], entry.get("figures")

    assert outcome(write) == ("passed", [1])
    assert outcome(f"{write}; 1 / 0") == ("failed", [1])
    assert outcome("import time; time.sleep(60)", seconds=1) == ("stopped", None)
    assert outcome(write, seconds=0) == outcome(write, needs="no_such_peer") == ("skipped:", None)
