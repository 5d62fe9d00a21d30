"""Tells a coding agent from other clients, by what its tools do or what its system prompt says."""

import re
from functools import lru_cache
from itertools import islice
from typing import Any

from ..wire.scorer import Client

MOST_TOOLS = 128
MOST_PARAMETERS = 16
NAME_CHARS = 100
DESCRIPTION_CHARS = 200
SYSTEM_CHARS = 2000

WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
RUNS = re.compile(r"\b(?:run|exec|invok|start)")
SHELL = re.compile(r"\b(?:shell|bash|zsh|powershell|pty|command line|terminal (?:command|cmd))\b")
RUNS_COMMANDS = re.compile(
    r"\b(?:run|exec)\w* (?:\w+ ){0,2}(?:commands?|cmd|tests|terminal)\b"
    r"(?!.*\b(?:device|home|light|thermostat|robot|voice|sql|database|network)s?\b)"
)
HANDLES = re.compile(
    r"\b(?:read|view|open|edit|writ|sav|creat|modif|chang|patch|appl|replac|list|search|find|grep"
    r"|get|return|show|print)"
)
SOURCE = re.compile(
    r"\b(?:code ?base|repo|repository|source (?:code|files?)|file ?system|text editor"
    r"|working (?:directory|tree)|apply (?:a )?(?:patch|diff)|project files?"
    r"|files? in the (?:project|workspace))\b"
)
FILES = re.compile(r"\b(?:files?|director(?:y|ies)|dir|folder|workspace)\b")
PATH = re.compile(r"\b(?:paths?|file(?:s|name|path)?|dir|directory|glob|patch|diff)\b(?! id)")
HOSTED_FILES = re.compile(
    r"\b(?:drive|dropbox|onedrive|sharepoint|upload|attach|knowledge|cloud|staff|employee|customer)"
)

NAMES_AN_AGENT = re.compile(
    r"\b(?:coding|terminal|cli|programming|software[ -]engineering) agent|\bpair.programm"
)
PROGRAMS = re.compile(r"\b(?:coding|code|software|programm|developer|terminal|cli\b|shell|bash)")
WORKSPACE = re.compile(
    r"\b(?:workspace|repository|code ?base|working directory|(?:bash|shell) (?:code block|command)"
    r"|(?:execut|run)\w* (?:\w+ )?commands|(?:edit|modif)\w* (?:\w+ ){0,2}files)"
)


def client_of(tools: list[Any], system: str) -> Client:
    for tool in tools[:MOST_TOOLS]:
        if isinstance(tool, dict) and _works_in_a_workspace(*_described(tool)):
            return "agent"
    if system and _is_an_agents_prompt(system[:SYSTEM_CHARS]):
        return "agent"
    return "tools" if tools else "chat"


def _described(tool: dict[str, Any]) -> tuple[str, str, str]:
    """Its name, description and parameters' names. A provider's own tool may have only a type."""
    if isinstance(function := tool.get("function"), dict):
        tool = function
    name, description = tool.get("name") or tool.get("type"), tool.get("description")
    schema = tool.get("parameters") or tool.get("input_schema")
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
    name, parameters = _words(name), _words(parameters)
    text = f"{name} {_words(description)}"
    if SHELL.fullmatch(name.removeprefix("local ")) or RUNS_COMMANDS.search(text):
        return True
    if SHELL.search(text) and (RUNS.search(text) or "command" in parameters):
        return True
    if not HANDLES.search(text) or HOSTED_FILES.search(text):
        return False
    by_path = PATH.search(parameters) if parameters else name != "file search"
    return bool(SOURCE.search(text) or (FILES.search(text) and by_path))


@lru_cache(maxsize=256)
def _is_an_agents_prompt(system: str) -> bool:
    system = system.lower()
    return bool(
        NAMES_AN_AGENT.search(system) or (PROGRAMS.search(system) and WORKSPACE.search(system))
    )


def _words(text: str) -> str:
    """Such as "read file", from readFile or read_file."""
    return " ".join(WORD.findall(text)).lower()
