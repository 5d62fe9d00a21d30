"""The README and the manual agree with the repository: links, paths, commands and policies."""

import re
import shlex
from collections import Counter
from importlib import import_module

import msgspec
import pytest
from harness import ROOT

from turnout.daemon.cli import COMMANDS
from turnout.daemon.cli.options import Parser
from turnout.router.policy import schema
from turnout.router.policy.compiler import compile_policy

MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL, *sorted(ROOT.glob("scripts/**/*.md"))]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
SOURCE_PATH = re.compile(
    r"(?<![\w/.-])(?:config|daemon|docs|kernels|router|scorers|scripts|tests)/[\w./*-]*[\w/*]"
)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return FENCE.sub("", page.read_text())


def examples(page, language):
    return [text for found, text in FENCE.findall(page.read_text()) if found == language]


def links(page):
    """The file and anchor of each link within the repository."""
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """The anchors that GitHub makes from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def parser_of(command):
    parser = Parser(f"turnout {command}", "")
    import_module(f"turnout.daemon.cli.{COMMANDS[command][0]}").configure(parser)
    return parser


@each_page
def test_links_and_anchors_resolve(page):
    broken = [
        f"{path.relative_to(ROOT)}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert not broken


@each_page
def test_the_files_that_it_names_exist(page):
    text = re.sub(r"\]\([^)]+\)", "", page.read_text())
    named = {path.replace("NAME", "*") for path in SOURCE_PATH.findall(text)}
    assert not [path for path in named if not any(ROOT.glob(path))]


@each_page
def test_its_commands_parse(page):
    for script in examples(page, "sh"):
        for line in re.findall(r"(?:^|\| )turnout (.*)", script.replace("\\\n", ""), re.MULTILINE):
            command, *arguments = shlex.split(re.split(r" [<>|&]", line)[0], comments=True)
            parser_of(command).parse(arguments)


@each_page
def test_its_policies_compile_with_no_warning(page):
    for text in examples(page, "json"):
        if '"classes":' in text:
            compile_policy(text, ["code", "prose", "short"], warnings := [], describable=True)
            assert not warnings


def test_the_index_leads_to_every_page():
    index = ROOT / "docs/README.md"
    assert set(MANUAL) - {path for path, _ in links(index)} <= {index}


def test_the_manual_shows_each_result_once():
    shown = [re.findall(r"<!-- results: (\S+) -->", page.read_text()) for page in MANUAL]
    recorded = [path.stem for path in ROOT.glob("docs/results/*.json")]
    assert Counter(name for names in shown for name in names) == Counter(recorded)


def test_the_manual_names_every_command_and_policy_key():
    text = "".join(page.read_text() for page in MANUAL)
    parts = schema.PolicyFile, schema.RowFile, schema.TargetFile, schema.Conditions
    keys = [field.encode_name for part in parts for field in msgspec.structs.fields(part)]
    assert not [name for name in [*COMMANDS, *keys] if not re.search(rf'[`"]{name}[`" ]', text)]
