"""The manual's commands and Python examples. What is too slow to run is still parsed."""

import importlib
import re
import shlex
import sys
from pathlib import Path

import pytest

import raydqn
from raydqn import RaydqnError, cli
from raydqn.config.schema import Config
from raydqn.config.settings import build, flatten, layer
from raydqn.runs import training
from raydqn.runs.many import seeds

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)
# These need a cluster, a GPU, minutes or a slow compilation, and have tests of their own.
SLOW = re.compile(
    r"raydqn (bench|scale|experiment|sweep|record)|address|cuda|://|drop7|mastermind|\bode\b|gail",
    re.I,
)
TINY = {
    "steps": 8192,
    "layout": "inline",
    "device": "cpu",
    "threads": 1,
    "actors": 1,
    "eval.episodes": 2,
    "replay.ratio": 1,
}


def commands(text):
    """The words after `raydqn` in each command, up to where the shell would take over."""
    for line in text.replace("\\\n", " ").splitlines():
        if found := re.search(r"(?:^\s*(?:\$ |\w+=\S+ )*|-m |bin/)raydqn ([a-z]+(?: .*)?)$", line):
            yield shlex.split(re.split(r" (?:[|>;&]|2>)", found[1])[0], comments=True), line


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def parse(words):
    command = importlib.import_module(f"raydqn.cli.{words[0]}")
    parser = cli.Parser(allow_abbrev=False)
    command.add_arguments(parser)
    args = getattr(command, "parse", cli.Parser.parse_args)(parser, words[1:])
    settings = flatten(getattr(args, "settings", {}))
    # Capitals and shell variables stand for values.
    build(Config, {k: v for k, v in settings.items() if not re.match(r"[A-Z]+$|\$", str(v))})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_parses_and_every_name_exists(page):
    text = page.read_text(encoding="utf-8")
    for language, block in FENCE.findall(text):
        if language == "python":
            compile(block, page.name, "exec")
            for name in re.findall(r"\braydqn\.(\w+)\(", block):
                assert hasattr(raydqn, name)
        for words, _ in commands(block) if language in ("sh", "bash", "console") else ():
            parse(words)
    for span in re.findall(r"`(raydqn [^`]+)`", FENCE.sub("", text)):
        for words, _ in commands(" ".join(span.split())):
            try:
                parse([word for word in words if word not in ("...", "--help")])
            except RaydqnError as error:  # prose may name a command without its arguments
                assert re.search("are required|expected (one|at least)", str(error)), span
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", FENCE.sub("", text)):
        assert (linked := page.parent / (target or page.name)).exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"


def test_the_architecture_page_names_every_folder_and_only_modules_that_exist():
    text, package = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8"), ROOT / "raydqn"
    for folder in {path.parent for path in package.glob("*/**/__init__.py")}:
        assert f"{folder.name}/" in text or folder.parent.name == "envs", folder
    for module in re.findall(r"`(?!tests/)([\w/]+\.py)`", text):
        assert any(package.rglob(module)), module


@pytest.mark.parametrize(
    "name",
    [
        "README.md",
        "docs/environments.md",
        "docs/actions.md",
        "docs/gymnasium.md",
        "docs/tools.md",
        "docs/comparing.md",
        "docs/memory.md",
        "docs/afterstates.md",
        "docs/players.md",
    ],
)
def test_the_page_runs_from_top_to_bottom(name, tmp_path, monkeypatch):
    resolve = training.resolve
    for module in (training, seeds):
        monkeypatch.setattr(module, "resolve", lambda given: resolve(layer(dict(given), TINY)))
    many = seeds.train_seeds
    monkeypatch.setattr(seeds, "train_seeds", lambda given, _, *rest: many(given, 2, *rest))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    ran = 0
    for language, block in FENCE.findall((ROOT / name).read_text(encoding="utf-8")):
        if language == "python" and not SLOW.search(block):
            named = re.match(r"# (\w+\.py)\n", block)
            (path := tmp_path / (named[1] if named else f"example{ran}.py")).write_text(block)
            sys.modules.pop(path.stem, None)
            importlib.invalidate_caches()
            importlib.import_module(path.stem)
            ran += 1
        for words, line in commands(block) if language in ("sh", "bash", "console") else ():
            if not SLOW.search(line):
                assert cli.main(words) == 0, line
                ran += 1
    assert ran
