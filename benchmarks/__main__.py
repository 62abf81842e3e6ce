"""Time jaxbound beside the peers that are installed, on JAX's default backend."""

import argparse
import dataclasses
import json
import os
import pkgutil
import platform
import re
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

from benchmarks.targets import target_rows, targets_on
from jaxbound.cli.main import prepare_process

# Each section is a function of that name, in this module of the package.
SECTIONS = {
    "chains": "chains",
    "precisions": "chains",
    "variational": "variational",
    "estimates": "estimates",
    "transport": "transport",
    "wide_rows": "transport",
    "kernels": "kernels",
    "scores": "scores",
    "most_scores": "scores",
    "encoders": "encoders",
    "tables": "tables",
    "report_command": "report_command",
    "reading": "reading",
    "training": "training",
    "stopping": "stopping",
    "coupled": "coupled",
    "commands": "commands",
    "growth": "scale",
    "largest": "scale",
    "h100": "h100",
}
PACKAGES = (
    *("jaxbound", "jax", "numpy", "pandas", "scikit-learn", "POT"),
    *("torch", "diffusers", "transformers", "ott-jax", "sdmetrics", "prdc"),
)
# Those that decide the rate of a matrix product, by Linux's names.
INSTRUCTION_SETS = (
    *("avx", "avx2", "fma", "avx_vnni", "avx512f", "avx512_vnni", "avx512_bf16"),
    *("amx_int8", "amx_bf16", "asimd", "asimddp", "i8mm", "bf16", "sve", "sve2"),
)


def instruction_sets(cpuinfo: str) -> str:
    """The vector instructions that /proc/cpuinfo lists, or without it those that NumPy finds."""
    if listed := re.search(r"^(?:flags|Features)\s*:(.*)", cpuinfo, re.MULTILINE):
        return " ".join(name for name in INSTRUCTION_SETS if name in listed[1].split())
    import numpy as np

    found = np.show_config(mode="dicts").get("SIMD Extensions", {})
    return " ".join(found.get("baseline", []) + found.get("found", []))


def machine() -> dict[str, Any]:
    import jax

    from jaxbound.runtime.host import core_count

    info = Path("/proc/cpuinfo")
    cpuinfo = info.read_text() if info.exists() else ""
    cpu = cpuinfo.partition("model name")[2].partition("\n")[0].strip("\t: ")
    present = {package.name for package in metadata.distributions()}
    return {
        "cpu": cpu or platform.processor(),
        "instruction sets": instruction_sets(cpuinfo),
        "XLA_FLAGS": os.environ.get("XLA_FLAGS", ""),  # which can take some of those away
        "cores": core_count(),
        "devices": [device.device_kind for device in jax.local_devices()],
        "python": platform.python_version(),
    } | {name: metadata.version(name) for name in PACKAGES if name in present}


def cell(value: Any) -> str:
    return " to ".join(map(cell, value)) if isinstance(value, list) else f"{value:.3g}"


def table(title: str, header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join([f"### {title}\n", *(f"| {' | '.join(line)} |" for line in lines)])


def markdown(report: Any) -> str:
    columns = list(next(iter(report.rows.values())))
    rows = [[name, *(cell(row[c]) for c in columns)] for name, row in report.rows.items()]
    notes = [f"- {name}: {ratio:.2f}" for name, ratio in report.ratios.items()]
    notes += [] if report.agree else ["- THE ANSWERS DISAGREE"]
    return "\n".join([table(report.title, ["", *columns], rows), "", *notes])


def section_reports(name: str, effort: Any, skipped: dict[str, str]) -> Iterator[Any]:
    """Yield a section's reports. If this machine cannot run the rest, note why in ``skipped``."""
    from benchmarks.timing import SkippedError

    try:
        yield from pkgutil.resolve_name(f"benchmarks.{SECTIONS[name]}:{name}")(effort)
    except (ModuleNotFoundError, SkippedError) as error:
        skipped[name] = str(error)
        print(f"Skipped {name}: {error}", end="\n\n", flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    sections = parser.add_mutually_exclusive_group()
    sections.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    sections.add_argument("--targets", action="store_true", help="only the sections that have one")
    parser.add_argument("--json", type=Path, default=Path("benchmark.json"), metavar="FILE")
    parser.add_argument("--repeats", type=int, choices=range(1, 100), default=3, metavar="N")
    parser.add_argument(
        "--small", action="store_true", help="check that it runs; times mean little"
    )
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    prepare_process()
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # compile times must be real

    import jax

    from benchmarks.timing import Effort, Report
    from jaxbound.runtime.files import atomic_path

    backend, effort = jax.default_backend(), Effort(arguments.repeats, 50 if arguments.small else 1)
    names = [t.section for t in targets_on(backend)] if arguments.targets else arguments.only
    record: dict[str, Any] = {"machine": machine(), "reports": [], "targets": [], "skipped": {}}
    reports: dict[str, list[Report]] = {}

    def save() -> None:
        with atomic_path(arguments.json) as temporary:
            temporary.write_text(json.dumps(record, indent=1))

    print(json.dumps(record["machine"]), end="\n\n")
    for name in dict.fromkeys(names):
        reports[name] = []
        for report in section_reports(name, effort, record["skipped"]):
            print(markdown(report), end="\n\n", flush=True)
            reports[name].append(report)
            record["reports"].append(dataclasses.asdict(report))
            record["targets"] = [] if arguments.small else list(target_rows(reports, backend))
            save()
    save()
    if not arguments.small and (rows := list(target_rows(reports, backend))):
        print(table("Targets", ["Work", "Figure", "Value", "Target", ""], rows))
    return 0 if all(report["agree"] for report in record["reports"]) else 1


if __name__ == "__main__":
    sys.exit(main())
