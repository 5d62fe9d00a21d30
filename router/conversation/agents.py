"""Tells a coding agent from other clients, by what its tools do or what its system prompt says."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from ..wire import Json
from ..wire.scorer import Client

MOST_TOOLS = 128
MOST_PARAMETERS = 16
NAME_CHARS = 100
DESCRIPTION_CHARS = 200
SYSTEM_CHARS = 2000

WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
RUNS = re.compile(r"\b(?:run|exec|invok|spawn)")
SHELL = re.compile(r"\b(?:shell|bash|zsh|sh|powershell|pty|terminal|console|command line|git)\b")
RUNS_COMMANDS = re.compile(r"\b(?:run|exec)\w* (?:\w+ ){0,2}(?:commands?|cmd|tests)\b(?! on an?)")
HANDLES = re.compile(
    r"\b(?:read|view|open|look|edit|writ|sav|creat|modif|chang|patch|appl|replac|list|search|find"
    r"|grep|get|return|show|print|commit|compil)"
)
SOURCE = re.compile(
    r"\b(?:code ?base|repo|repository|git|source (?:code|files?)|file ?system|text editor"
    r"|working (?:directory|tree)|apply (?:a )?(?:patch|diff)|project files?|compile the"
    r"|files? in the (?:project|workspace))\b"
)
FILES = re.compile(r"\b(?:files?|director(?:y|ies)|dir|folder|workspace)\b")
ELSEWHERE = re.compile(
    r"\b(?:drive|dropbox|onedrive|sharepoint|upload|attach|knowledge|cloud|staff|employee|customer"
    r"|device|smart home|thermostat|robot|voice|sql|database|https?\b|api\b|audio|recording)"
)

# Parameters have English names even where the description is in another language.
COMMAND_PARAMETER = re.compile(r"\b(?:commands?|cmd)\b")
PATH_PARAMETER = re.compile(r"\b(?:(?:file)?paths?|cwd|workdir|glob|patch|diff|target file)\b")
FILE_PARAMETER = re.compile(r"\b(?:file(?:s|name)?|dir|directory)\b(?! id)")

NAMES_AN_AGENT = re.compile(
    r"\b(?:coding|terminal|cli|programming|software[ -]engineering) agent|\bpair.programm"
    r"|\bagent (?:\w+ ){0,4}(?:repository|code ?base)"
)
PROGRAMS = re.compile(r"\b(?:coding|code|software|programm|developer|terminal|cli\b|shell|bash)")
WORKSPACE = re.compile(
    r"\b(?:workspace|repository|code ?base|working directory|(?:bash|shell) (?:code block|command)"
    r"|(?:execut|run)\w* (?:\w+ ){0,2}commands?|(?:edit|modif|chang)\w* (?:\S+ ){0,2}files)"
)


def client_of(tools: list[Any], system: str) -> Client:
    if any(_works_in_a_workspace(*_described(tool)) for tool in islice(_each(tools), MOST_TOOLS)):
        return "agent"
    if system and _is_an_agents_prompt(system[:SYSTEM_CHARS]):
        return "agent"
    return "tools" if tools else "chat"


def _each(tools: list[Any]) -> Iterator[Json]:
    """Those in a namespace come after it."""
    for tool in tools[:MOST_TOOLS]:
        if isinstance(tool, dict):
            yield tool
            if isinstance(members := tool.get("tools"), list):
                yield from (member for member in members[:MOST_TOOLS] if isinstance(member, dict))


def _described(tool: Json) -> tuple[str, str, str]:
    """Its name, description and parameters' names. A provider's own tool is known by its type."""
    if isinstance(inner := tool.get("function") or tool.get("custom"), dict):
        tool = inner
    schema = tool.get("parameters") or tool.get("input_schema")
    name, description = tool.get("name") or tool.get("type"), tool.get("description")
    if description is None and tool.get("type") != "function":
        description = tool.get("type")
    properties = schema.get("properties") if isinstance(schema, dict) else None
    parameters = islice(properties, MOST_PARAMETERS) if isinstance(properties, dict) else ()
    return (
        name[:NAME_CHARS] if isinstance(name, str) else "",
        description[:DESCRIPTION_CHARS] if isinstance(description, str) else "",
        " ".join(parameters)[:DESCRIPTION_CHARS],
    )


@lru_cache(maxsize=1024)  # a client sends the same tools with every request
def _works_in_a_workspace(name: str, description: str, parameters: str) -> bool:
    """It runs commands, or it handles source code or files that it finds by their paths."""
    name, description, parameters = map(_words, (name, description, parameters))
    text = f"{name} {description}"
    runs, takes_command = RUNS.search(text), COMMAND_PARAMETER.search(parameters)
    if SHELL.fullmatch(name.removeprefix("local ")):
        return True
    if SHELL.search(text) and (runs or takes_command):
        return True
    if ELSEWHERE.search(text):
        return False
    if RUNS_COMMANDS.search(text) or PATH_PARAMETER.search(parameters):
        return True
    if takes_command:
        return bool(runs or not description or SOURCE.search(text) or FILES.search(text))
    names_a_file = FILE_PARAMETER.search(parameters) if parameters else name != "file search"
    is_about_code = SOURCE.search(text) or (FILES.search(text) and names_a_file)
    return bool(is_about_code and HANDLES.search(text))


@lru_cache(maxsize=256)
def _is_an_agents_prompt(system: str) -> bool:
    system = system.lower()
    return bool(
        NAMES_AN_AGENT.search(system) or (PROGRAMS.search(system) and WORKSPACE.search(system))
    )


def _words(text: str) -> str:
    """Such as "read file", from readFile or read_file."""
    return " ".join(WORD.findall(text)).lower()
