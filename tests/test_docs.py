"""The manual's examples run as written, and its links, names and options are real.

Every page is found automatically. Its ``python`` and ``sh`` blocks run in order, in one namespace
and in one folder that holds the files of ``write_inputs``. When you write a page:

- A ``text`` block right after an example is that example's output. The words must match, and the
  numbers roughly. ``UPDATE_DOCS=1 pytest --all tests/test_docs.py`` rewrites these blocks.
- A command must exit with 0, unless its line ends with a comment such as ``# exits with 1``.
- A block that downloads a model has a line such as ``<!-- downloads: MODEL, with PACKAGE -->``
  above it. It runs in a slow test, which is skipped without that package or the model hub.
"""

import ast
import functools
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import jaxbound as jb
from jaxbound.cli.main import main

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
PAGES = [README, ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
BRIEF_TRAINING = ["--train-steps", "100", "--timesteps", "20", "--schedule", "cosine"]
EXAMPLE = re.compile(
    r"^(?:<!-- downloads: (?P<model>\S+), with (?P<package>\w+) -->\n+)?"
    r"```(?P<language>python|sh)\n(?P<code>.*?)^```\n"
    r"(?:\n```text\n(?P<output>.*?)^```\n)?",
    re.DOTALL | re.MULTILINE,
)
NUMBER = re.compile(r"-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?")


class Example(NamedTuple):
    model: str | None
    package: str | None
    language: str
    code: str
    output: str | None


def read(page):
    return page.read_text(encoding="utf-8")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def examples(page):
    return [Example(**match.groupdict()) for match in EXAMPLE.finditer(read(page))]


def command_lines(code):
    return [line for line in code.replace("\\\n", " ").splitlines() if shlex.split(line, True)]


def case(page):
    """Training and reports take long, so a page with either is slow."""
    long = any(re.search(r"\b(train|report)\b", example.code) for example in examples(page))
    marks = [pytest.mark.slow] if long else []
    return pytest.param(page, marks=marks, id=name_of(page))


def write_inputs(num_images):
    """Write the files that the manual's commands take as given."""
    generator = np.random.default_rng(0)
    price = generator.gamma(2, 500, 3000).round(2)
    table = pd.DataFrame(
        {"price": price, "tax": price / 5, "shop": np.where(price > 900, "a", "b")}
    )
    table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(3000) % 90, "D")
    table.mask(generator.uniform(size=table.shape) < 0.05).to_csv("table.csv", index=False)

    places = pd.DataFrame(10 * generator.normal(size=(1000, 2)), columns=["lon", "lat"])
    places.to_csv("places.csv", index=False)

    # Bars in the upper or the lower half. The model never makes the lower kind.
    for folder, kinds in (("real", ["upper", "lower"]), ("generated", ["upper"])):
        Path(folder).mkdir()
        for index in range(num_images):
            kind = kinds[index % len(kinds)]
            pixels = generator.integers(60, size=(8, 8), dtype="u1")
            pixels[slice(4) if kind == "upper" else slice(4, 8)] += 190
            Image.fromarray(pixels).save(f"{folder}/{kind}-{index}.png")


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def run_command(line, brief):
    program, *arguments = shlex.split(line, comments=True)
    if program != "jaxbound":
        return  # test_other_commands_name_real_things checks it
    if brief and arguments[0] == "train":
        arguments += BRIEF_TRAINING
    stated = re.search(r"# exits with (\d+)", line)
    assert main(arguments) == (int(stated[1]) if stated else 0), line


def run_example(example, namespace, capsys, brief=True):
    """Run one block, and return what it printed. ``brief`` shortens the default training."""
    if example.language == "sh":
        for line in command_lines(example.code):
            run_command(line, brief)
    else:
        with pytest.MonkeyPatch.context() as patch:
            if brief:
                patch.setattr(jb, "train", functools.partial(jb.train, num_steps=100))
            exec(example.code, namespace)
    return capsys.readouterr().out


def assert_same_output(printed, shown):
    """Processors and versions of JAX round differently, and training magnifies that."""

    def words(text):
        return re.sub(r"[\s─-╿]+", " ", NUMBER.sub("#", text)).split()

    def numbers(text):
        text = re.sub(r"p-value +\S+", "", text)  # it is uniform on 0..1 for a perfect model
        return [float(number.replace(",", "")) for number in NUMBER.findall(text)]

    assert words(printed) == words(shown), "UPDATE_DOCS=1 rewrites the page's output"
    assert numbers(printed) == pytest.approx(numbers(shown), rel=0.3)


def rewrite_output(page, example, printed):
    before = f"{example.code}```\n\n```text\n"
    lines = "".join(f"{line.rstrip()}\n" for line in printed.strip("\n").splitlines())
    text = read(page).replace(f"{before}{example.output}```", f"{before}{lines}```")
    page.write_text(text, encoding="utf-8")


@pytest.mark.parametrize("page", [case(page) for page in PAGES if examples(page)])
def test_a_pages_examples_run_in_order(page, capsys, request):
    if request.node.get_closest_marker("slow"):
        request.getfixturevalue("optimised")
    offline = [example for example in examples(page) if not example.model]
    if any(example.language == "sh" for example in offline):
        write_inputs(num_images=100)
    shown = [index for index, example in enumerate(offline) if example.output is not None]
    namespace = {"__name__": "__main__"}
    for index, example in enumerate(offline):
        # Training is cut short only where no output on the page can depend on it.
        printed = run_example(example, namespace, capsys, brief=index > max(shown, default=-1))
        if index in shown and os.environ.get("UPDATE_DOCS"):
            rewrite_output(page, example, printed)
        elif index in shown:
            assert_same_output(printed, example.output)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(each.model for each in examples(page))], ids=name_of
)
def test_a_pages_examples_that_download_run(page, capsys):
    downloads = [example for example in examples(page) if example.model]
    for example in downloads:
        pytest.importorskip(example.package)
        hub = pytest.importorskip("huggingface_hub")
        try:
            hub.hf_hub_download(example.model, "config.json")
        except OSError as error:
            pytest.skip(f"the model hub is out of reach: {error}")
    write_inputs(num_images=4)
    # A snippet may need the names of earlier ones. A command needs only the files.
    needs_names = any(example.language == "python" for example in downloads)
    namespace = {"__name__": "__main__"}
    for example in examples(page):
        if example.model or (needs_names and example.language == "python"):
            run_example(example, namespace, capsys)


def test_wrong_output_is_noticed():
    assert_same_output(
        "W1 is at most 0.088, from 5,000 rows", "W1 is at most  0.09, from 5,000 rows"
    )
    for shown in ("W1 is at least 0.088", "W1 is at most 0.2"):
        with pytest.raises(AssertionError):
            assert_same_output("W1 is at most 0.088", shown)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_no_example_escapes_the_tests(page):
    text = read(page)
    openings = re.findall(r"^ *```.*", text, re.MULTILINE)[::2]
    assert set(openings) <= {"```python", "```sh", "```text", "```json"}
    assert len(examples(page)) == openings.count("```python") + openings.count("```sh")
    assert text.count("<!-- downloads") == sum(bool(each.model) for each in examples(page))


def readme_example(words):
    (example,) = [example for example in examples(README) if words in example.code]
    return example


@pytest.mark.slow
def test_the_readme_goes_from_two_folders_to_what_is_lacking(capsys):
    write_inputs(num_images=300)
    output = run_example(readme_example("--plot images"), {}, capsys)
    assert output.startswith("The samples differ from the data")
    assert "lower-" not in output  # real files are named only with --show-rows
    main(["certify", "real", "generated", "--distance=energy", "--show-rows"])
    assert re.search(r"(lower-\d+.png, ){3}lower", capsys.readouterr().out)
    assert Image.open("images.png").format == "PNG"


@pytest.mark.slow
def test_the_readme_goes_from_a_csv_to_what_is_wrong(capsys):
    write_inputs(num_images=0)
    output = run_example(readme_example("jaxbound train"), {}, capsys)
    assert list(pd.read_csv("synthetic.csv")) == list(pd.read_csv("table.csv"))
    # So brief a training cannot have learnt how the price depends on the shop.
    assert "price and shop" in output
    assert "price" in read(Path("report.html"))


def test_other_commands_name_real_things():
    """These install packages or take minutes. The tests of scripts and packaging run them."""
    project = read(ROOT / "pyproject.toml")
    jobs = subprocess.check_output([sys.executable, ROOT / "scripts/run.py", "--help"], text=True)
    blocks = [each.code for page in PAGES for each in examples(page) if each.language == "sh"]
    for line in command_lines("".join(blocks)):
        match shlex.split(line, comments=True):
            case ["jaxbound", *_]:
                pass
            case ["pip", "install", requirement]:
                extras = requirement.strip(".[]").split(",")
                assert all(f"\n{extra} = [" in project for extra in extras), line
            case ["python", "scripts/run.py", job, *_]:
                assert job in re.search(r"\{(.*)\}", jobs)[1].split(","), line
            case ["python", "-m", module, *_]:
                path = ROOT / module.replace(".", "/")
                assert (path / "__main__.py").exists() or path.with_suffix(".py").exists(), line
            case ["python", script, *_]:
                assert (ROOT / script).exists(), line
            case _:
                pytest.fail(f"no test runs or checks this command: {line}")


def test_the_docs_name_every_option(capsys):
    def usage(*command):
        with pytest.raises(SystemExit):
            main([*command, "--help"])
        return capsys.readouterr().out

    def options(text):
        return set(re.findall(r"(?<![\w-])--[a-z][a-z0-9]*(?:-[a-z0-9]+)*(?![\w-])", text))

    commands = re.search(r"\{(.*?)\}", usage())[1].split(",")
    # The usage lines end at the first blank line. The help below them may break a name in two.
    offered = options(" ".join(usage(command).split("\n\n")[0] for command in commands))
    manual = " ".join(read(page) for page in PAGES if page.name != "CHANGELOG.md")
    assert {"--delta", "--train-steps"} <= offered
    assert (offered | options(usage()) | {"--num-samples"}) - options(manual) == set()


def test_the_api_page_lists_every_export():
    assert set(jb.__all__) <= set(re.findall(r"`(\w+)`", read(ROOT / "docs" / "api.md")))


def test_examples_use_public_names_only():
    sources = [read(path) for path in (ROOT / "examples").glob("*.py")]
    sources += [each.code for page in PAGES for each in examples(page) if each.language == "python"]
    for source in sources:
        assert not re.search(r"(from|import) (jaxbound\.|scripts|tests)", source), source
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "jb":
                assert node.attr in jb.__all__


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read(page)):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(linked), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
