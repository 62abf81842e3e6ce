"""The manual's snippets and commands run as written, and its links and names are real."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import jaxbound as jb
from jaxbound.cli import train_command
from jaxbound.cli.main import main
from jaxbound.training import train as training
from tests.models import OPTIMISED, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BRIEF = {"num_steps": 100, "timesteps": 20, "schedule": "cosine"}


def blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def commands(page, word):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    return [shlex.split(line, comments=True) for line in lines if word in line]


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    """An empty folder. Only the defaults that make training and sampling long are cut."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for module, name in (
        (training, "PYTHON"),
        (train_command, "TABLE"),
        (train_command, "COMMAND_LINE"),
    ):
        monkeypatch.setattr(module, name, getattr(module, name)._replace(**BRIEF))


def run_all(lines, capsys):
    assert lines
    for program, *arguments in lines:
        assert (program, main(arguments)) == ("jaxbound", 0), capsys.readouterr().err
    return capsys.readouterr().out


def image_folders(count):
    """Bars in the upper or the lower half. The model never makes the lower kind."""
    generator = np.random.default_rng(0)
    for folder, kinds in (("real", ["upper", "lower"]), ("generated", ["upper"])):
        Path(folder).mkdir()
        for index in range(count):
            kind, pixels = (
                kinds[index % len(kinds)],
                generator.integers(60, size=(8, 8), dtype="u1"),
            )
            pixels[slice(4) if kind == "upper" else slice(4, 8)] += 190
            Image.fromarray(pixels).save(f"{folder}/{kind}-{index}.png")


def test_the_readme_goes_from_two_folders_to_what_is_lacking(capsys):
    image_folders(300)
    output = run_all(commands("README.md", "--plot images"), capsys)
    assert output.startswith("The samples differ from the data: the energy distance is proved")
    assert re.search(r"Data most lacking: (lower-\d+.png, ){4}lower", output)
    assert Image.open("images.png").format == "PNG"


@pytest.mark.slow
def test_the_readme_embeds_two_folders(capsys):
    pytest.importorskip("transformers")
    try:
        jb.image_features("facebook/dinov2-small")
    except ValueError as error:
        pytest.skip(f"the model hub is out of reach: {error}")
    image_folders(4)
    output = run_all(commands("README.md", "--features"), capsys)
    assert all(words in output for words in ("Fréchet distance", "KID", "n = 4 data"))


@pytest.mark.slow
def test_the_readme_goes_from_a_csv_to_what_is_wrong(capsys):
    generator = np.random.default_rng(0)
    price = generator.gamma(2, 500, 3000).round(2)
    table = pd.DataFrame(
        {"price": price, "tax": price / 5, "shop": np.where(price > 900, "a", "b")}
    )
    table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(3000) % 90, "D")
    table.mask(generator.uniform(size=table.shape) < 0.05).to_csv("table.csv", index=False)
    lines = [line for line in commands("README.md", "jaxbound ") if "real/" not in line]
    output = run_all([line for line in lines if line[0] == "jaxbound"], capsys)
    assert list(pd.read_csv("synthetic.csv")) == list(table)
    # So brief a training cannot have learnt that the tax follows the price.
    assert re.search(r"price and tax", output)
    assert "price" in Path("report.html").read_text(encoding="utf-8")


def test_the_readmes_other_commands_name_real_jobs_and_extras():
    """tests/scripts and tests/test_package.py run these for real, without the downloads."""
    project = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
    ((*_, requirement),) = commands("README.md", "pip install")
    assert all(f"\n{extra} = [" in project for extra in requirement.strip(".[]").split(","))
    for _, script, job in commands("README.md", "scripts/run.py"):
        usage = subprocess.check_output([sys.executable, ROOT / script, "--help"], text=True)
        assert job in re.search(r"\{(.*)\}", usage)[1].split(",")


@pytest.mark.slow
def test_the_command_lines_page(capsys):
    places = pd.DataFrame(
        np.random.default_rng(0).normal(size=(1000, 2)) * 10, columns=["lon", "lat"]
    )
    places.to_csv("places.csv", index=False)
    output = run_all(commands("docs/command-line.md", "jaxbound "), capsys)
    assert "the clipped, scaled distributions" in output
    assert "Stopped at look 1 of 7" in output


@pytest.mark.parametrize(
    ("page", "words"),
    [
        ("README.md", "W1 is in"),
        ("docs/guide.md", "joint law"),
        ("docs/report.md", "shop is web"),
        ("docs/checks.md", "break the rule"),
    ],
)
@OPTIMISED
@pytest.mark.slow
def test_a_pages_python_runs_in_order(page, words, capsys):
    exec("\n".join(blocks(page, "python")), {})
    assert words in capsys.readouterr().out


def test_the_api_page_lists_every_export():
    listed = set(re.findall(r"`(\w+)`", (ROOT / "docs" / "api.md").read_text(encoding="utf-8")))
    assert set(jb.__all__) <= listed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
