"""Rows from the files that people keep examples in: JSON lines, JSON, CSV and TSV."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from ....router.wire import MAX_LINE_BYTES, Json, RequestError, decode

SEPARATORS = ",;\t|"
HEADER_WITHIN = 50
PADDING = " \t\r\n\u00a0\u200b\ufeff"

FENCED = re.compile(r"```\w*\n(.*)\n```\s*", re.DOTALL)
STRING_OR_NAN = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?|NaN')
OBJECTS = re.compile(r"\[?\s*\{")
REMARK = re.compile(r"^[ \t]*(?:#|//).*", re.MULTILINE)
TOTALS = re.compile(r"(?:grand )?totals?:?|sum|average|avg|mean")
FIGURE = re.compile(r"\d[\d.,]* ?%?|=\w+\(.*\)")


class FileRow(NamedTuple):
    place: str
    fields: Json
    """Its values, under lower-case keys."""
    spelling: Mapping[str, str] | None = None
    """For a row of a table, how the header spells each key."""

    def fills(self, key: str) -> bool:
        return self.fields.get(key) not in (None, "")

    def is_totals(self) -> bool:
        """Whether it is a table's row of figures under a word such as "Total", or under none."""
        cells = [column_key(cell) for cell in self.fields.values()] if self.spelling else []
        figures = [cell for cell in cells if FIGURE.fullmatch(cell)]
        words = [cell for cell in cells if cell and cell not in figures]
        if len(words) == 1:
            return bool(TOTALS.fullmatch(words[0]) and (figures or "total" in words[0]))
        return not words and len(figures) > 1 and not cells[0] and not {*figures} <= {"0", "1"}


class Header(NamedTuple):
    separator: str
    names: list[str]
    line: int
    """The line on which it ends."""
    needed: list[int]
    """The index of the text's column, and of the class's if there is one."""


class BadFile(ValueError):
    """A fault in a user's file. The message starts with its place, if it has one."""


def read_rows(text: str, text_keys: Sequence[str], class_keys: Sequence[str]) -> Iterator[FileRow]:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if fenced := FENCED.fullmatch(text):  # pasted from a chat; the lines keep their numbers
        text = f"\n{fenced[1]}"
    if not text.strip(PADDING):
        raise BadFile("the file is empty")
    bare, lines = REMARK.sub("", text).lstrip(PADDING), text.split("\n")
    header = _find_header(text, text_keys, class_keys)
    if not OBJECTS.match(bare):  # one word in JSON could pass for a header
        header = header or _find_header(text, text_keys)
    if not header and column_key(lines[0]) in text_keys:
        header = Header(",", lines[:1], 1, [0])
    if header:
        return _table_rows(lines, header)
    if bare.startswith(("{", "[")):
        return _json_rows(REMARK.sub("", text))
    first = text.strip(PADDING).partition("\n")[0][:80]
    raise BadFile(
        f'no header names a "{text_keys[0]}" column; the file starts {first!r}. '
        "--text-column chooses a column of another name"
    )


def column_key(name: str) -> str:
    return name.strip(PADDING + "\"'").lower()


def _json_rows(text: str) -> Iterator[FileRow]:
    if "NaN" in text:  # as Python writes a missing number
        text = STRING_OR_NAN.sub(lambda found: "null" if found[0] == "NaN" else found[0], text)
    lines = text.split("\n")
    try:
        whole = decode(text.encode(), counted=False)
    except RequestError:
        if not next(line for line in lines if line.strip(PADDING)).rstrip(PADDING).endswith("}"):
            try:  # one document over many lines, whose fault the standard parser can place
                json.loads(text)
            except json.JSONDecodeError as error:
                raise BadFile(f"line {error.lineno}: not valid JSON: {error.msg}") from None
            except RecursionError:
                raise BadFile("the JSON is nested too deeply") from None
    else:
        cases = _json_row(whole, "line 1").fields.get("cases") if isinstance(whole, dict) else whole
        for number, case in enumerate(cases if isinstance(cases, list) else [whole], start=1):
            yield _json_row(case, f"case {number}")
        return
    for number, line in enumerate(lines, start=1):
        if line := line.strip(PADDING):
            try:
                yield _json_row(decode(line.encode(), counted=False), f"line {number}")
            except RequestError as error:
                raise BadFile(f"line {number}: {error}") from None


def _json_row(value: Any, place: str) -> FileRow:
    if not isinstance(value, dict):
        raise BadFile(f'{place}: expected an object with "text" and "class"')
    return FileRow(place, {column_key(key): field for key, field in value.items()})


def _reader(text: str, separator: str, *, strict: bool = False) -> Any:
    csv.field_size_limit(MAX_LINE_BYTES)
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)


def _find_header(text: str, *wanted: Sequence[str]) -> Header | None:
    """The first row that has each wanted column, by any of its names, below any titles."""
    for separator in SEPARATORS:
        reader = _reader(text[:65_536], separator)
        with suppress(csv.Error):
            for row in islice(reader, HEADER_WITHIN):
                keys = list(map(column_key, row))
                places = [[keys.index(name) for name in names if name in keys] for names in wanted]
                if all(places) and sum(map(bool, keys)) > 1 and not row[0].startswith(("{", "[")):
                    return Header(separator, row, reader.line_num, [own[0] for own in places])
    return None


def _table_rows(lines: list[str], header: Header) -> Iterator[FileRow]:
    keys = list(map(column_key, header.names))
    for key in (keys[place] for place in header.needed):
        if keys.count(key) > 1:
            raise BadFile(f'line {header.line}: two columns are named "{key}"')
    spelling = {key: name.strip(PADDING) for key, name in zip(keys, header.names, strict=True)}
    width = max(i for i, key in enumerate(keys) if key) + 1
    body = lines[header.line :]
    split = _split_lines if _is_bare_tsv(body, header) else _split_quoted
    for number, cells in split(body, header):
        if (
            not "".join(cells).strip(PADDING)
            or list(map(column_key, cells[:width])) == keys[:width]
        ):
            continue
        if "".join(cells[len(keys) :]).strip(PADDING):
            raise BadFile(
                f"line {number}: {len(cells)} cells under {len(keys)} columns; "
                f"put quotes around a text that holds {header.separator!r}"
            )
        if len(cells) > 1 or not cells[0].startswith("#"):
            yield FileRow(f"line {number}", dict(zip(keys, cells, strict=False)), spelling)


def _is_bare_tsv(lines: Sequence[str], header: Header) -> bool:
    """Most programs write a TSV with no quoting, a row to a line. There a quote is only text."""
    rows = [line for line in lines if line.strip(PADDING) and not line.startswith("#")]
    return header.separator == "\t" and all(
        row.count("\t") + 1 == len(header.names) and _is_whole_row(row, header) for row in rows
    )


def _is_whole_row(line: str, header: Header) -> bool:
    cells = line.split(header.separator)
    fits = max(1, *header.needed) < len(cells) <= len(header.names)
    return fits and all(cells[place].strip(PADDING) for place in header.needed)


def _split_lines(lines: Sequence[str], header: Header) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(lines, start=header.line + 1):
        try:
            yield number, next(_reader(line, header.separator, strict=True), [])
        except csv.Error:
            yield number, line.split(header.separator)


def _split_quoted(lines: Sequence[str], header: Header) -> Iterator[tuple[int, list[str]]]:
    reader, start = _reader("\n".join(lines), header.separator), 0
    rows: list[tuple[int, Sequence[str], list[str]]] = []
    try:
        for cells in reader:
            rows.append((header.line + 1 + start, lines[start : reader.line_num], cells))
            start = reader.line_num
    except csv.Error as error:
        raise BadFile(f"line {header.line + 1 + start}: {error}") from None
    last = header.needed[-1]
    known = {cells[last] for _, _, cells in rows if last < len(cells)}
    for number, source, cells in rows:
        if len(source) > 1 and not _quotes_close("\n".join(source), header.separator):
            raise BadFile(f"line {number}: a quote opens here and is not closed")
        if len(source) > 1 and _holds_rows(source, header, known):
            raise BadFile(
                f"line {number}: a quote opens here and takes in the rows up to line "
                f'{number + len(source) - 1}; put quotes around that text, and write its own as ""'
            )
        yield number, cells


def _holds_rows(source: Sequence[str], header: Header, classes: Collection[str]) -> bool:
    """Whether the lines of one quoted text are rows of the table, classes and all."""
    lines = [line for line in source if line.strip(PADDING)]
    if not all(_is_whole_row(line, header) for line in lines):
        return False
    return sum(line.split(header.separator)[header.needed[-1]] in classes for line in lines) > 1


def _quotes_close(source: str, separator: str) -> bool:
    """A stray quote would otherwise swallow the rows after it into one text."""
    pieces = source.replace('""', "").split('"')
    ends_cells = all(after.lstrip(" ")[:1] in ("", separator) for after in pieces[2::2])
    return len(pieces) % 2 == 1 and ends_cells
