"""Time jaxbound beside the peers that are installed, on JAX's default backend."""

import argparse
import dataclasses
import json
import os
import pkgutil
import platform
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

from jaxbound.cli.main import prepare_process

# Each section is a function of that name, in this module of the package.
SECTIONS = {
    "chains": "chains",
    "precisions": "chains",
    "estimates": "estimates",
    "transport": "transport",
    "wide_rows": "transport",
    "kernels": "kernels",
    "tables": "tables",
    "reading": "reading",
    "training": "training",
    "stopping": "stopping",
    "commands": "commands",
    "growth": "scale",
    "largest": "scale",
}
PACKAGES = ("jaxbound", "jax", "numpy", "POT", "torch", "diffusers", "ott-jax", "sdmetrics")


def machine() -> dict[str, Any]:
    import jax

    from jaxbound.runtime.threads import core_count

    cpu, info = platform.processor(), Path("/proc/cpuinfo")
    if info.exists():
        cpu = info.read_text().partition("model name")[2].partition("\n")[0].strip("\t: ") or cpu
    present = {package.name: package.version for package in metadata.distributions()}
    return {
        "cpu": cpu,
        "cores": core_count(),
        "devices": [device.device_kind for device in jax.local_devices()],
        "python": platform.python_version(),
    } | {name: present[name] for name in PACKAGES if name in present}


def cell(value: Any) -> str:
    return " to ".join(map(cell, value)) if isinstance(value, list) else f"{value:.3g}"


def markdown(report: Any) -> str:
    columns = list(next(iter(report.rows.values())))
    lines = [["", *columns], ["---"] * (len(columns) + 1)]
    lines += [[name, *(cell(row[c]) for c in columns)] for name, row in report.rows.items()]
    notes = [f"- {name}: {ratio:.2f}" for name, ratio in report.ratios.items()]
    notes += [] if report.agree else ["- THE ANSWERS DISAGREE"]
    return "\n".join(
        [f"### {report.title}\n", *(f"| {' | '.join(c)} |" for c in lines), "", *notes]
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--json", type=Path, default=Path("benchmark.json"), metavar="FILE")
    parser.add_argument("--repeats", type=int, choices=range(1, 100), default=3, metavar="N")
    parser.add_argument(
        "--small", action="store_true", help="check that it runs; times mean little"
    )
    arguments = parser.parse_args()
    prepare_process()
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # compile times must be real

    from benchmarks.timing import Effort
    from jaxbound.runtime.atomic import atomic_path

    record: dict[str, Any] = {"machine": machine(), "reports": []}
    print(json.dumps(record["machine"]), end="\n\n")
    for name in arguments.only:
        section = pkgutil.resolve_name(f"benchmarks.{SECTIONS[name]}:{name}")
        for report in section(Effort(arguments.repeats, 50 if arguments.small else 1)):
            print(markdown(report), end="\n\n", flush=True)
            record["reports"].append(dataclasses.asdict(report))
            with atomic_path(arguments.json) as temporary:
                temporary.write_text(json.dumps(record, indent=1))
    return 0 if all(report["agree"] for report in record["reports"]) else 1


if __name__ == "__main__":
    sys.exit(main())
