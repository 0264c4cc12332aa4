"""CSV, TSV and their relatives, as a table of text whose index holds the line numbers."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice

import pandas as pd

from mbbench.analysis.readers import columns
from mbbench.analysis.readers.log import NotALogError, Note
from mbbench.analysis.readers.numbers import looks_numeric
from mbbench.errors import InputError

MONITOR_COLUMNS = {"r", "l", "t"}
_DELIMITERS = "\t;,| "
_LINES_BEFORE_HEADER = 60
_LONGEST_HEADER = 1 << 20


def read_delimited(text: str, step: str | None, note: Note) -> tuple[pd.DataFrame, str]:
    """The table and its delimiter. `step` is the name of the step column, if the user gave it."""
    delimiter, header_line, header = _find_header(text, step)
    rows, places, width = [], [], len(header)
    try:
        for line, row in _rows(text, delimiter):
            if line <= header_line or row == header:  # a restarted logger writes its header again
                continue
            if any(row[width:]):
                hint = "Are its decimal commas unquoted?" if delimiter == "," else "Is it two lines run together?"
                raise InputError(f"line {line} has {len(row)} cells, and the header has {width}. {hint}")
            rows.append(row[:width])
            places.append(line)
    except csv.Error as error:
        raise InputError(f"after line {places[-1] if places else header_line}: {error}") from error
    if rows and not text.endswith(("\n", "\r")) and _half_written(rows, width, note):
        note(f"line {places.pop()} is only half written, and was left out")
        rows.pop()
    elif len(rows) > 1 and len(rows[-1]) < min(map(len, rows[:-1])):
        note(f"line {places.pop()} has too few cells, and was left out")
        rows.pop()
    padded = [row if len(row) == width else row + [""] * (width - len(row)) for row in rows]
    return pd.DataFrame(padded, pd.Index(places, name="line"), header, dtype=object), delimiter


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Rows that are neither blank nor comments, with their line numbers."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells) and not (cells[0].startswith("#") and not any(map(looks_numeric, cells[1:]))):
            yield reader.line_num, cells


def _find_header(text: str, step: str | None) -> tuple[str, int, list[str]]:
    """The line with a step column's name that is followed by numbers, or else any line of words that is."""
    found = []
    for delimiter in _DELIMITERS:
        try:
            rows = list(islice(_rows(text[:_LONGEST_HEADER], delimiter), _LINES_BEFORE_HEADER))
        except csv.Error:
            continue
        for index, (line, row) in enumerate(rows):
            if sum(map(bool, row)) < 2 or (delimiter == " " and any(map(looks_numeric, row))):
                continue
            following = [cells for _, cells in rows[index + 1 : index + 3] if cells != row]  # one may hold units
            below = next((cells for cells in following if any(map(looks_numeric, cells))), [] if following else None)
            names_step = columns.steps(row, step)
            known = bool(names_step) or {cell.lower() for cell in row} >= MONITOR_COLUMNS
            numbers = sum(map(looks_numeric, below or []))
            if (known and (numbers or below is None)) or (numbers > 1 and not any(map(looks_numeric, row))):
                fits = below is None or len(below) == len(row)
                found.append(((known, fits, delimiter != " ", -line, numbers), delimiter, line, row))
    if not found:
        raise NotALogError("found no header row with numbers below it. A table needs columns for step and return.")
    _, delimiter, line, header = max(found, key=lambda candidate: candidate[0])
    return delimiter, line, header


def _half_written(rows: list[list[str]], width: int, note: Note) -> bool:
    """Whether a last line without a line end was cut, as far as the lines above it can tell."""
    last, above = rows[-1], [row[-1] for row in rows[-21:-1] if len(row) == width]
    if len(last) < width:
        return len(above) == len(rows[-21:-1])
    if not above or last[-1] in above:
        return False
    if all(map(looks_numeric, above)) and not looks_numeric(last[-1]):
        return True
    if any(cell.startswith(last[-1]) for cell in above) and len(set(above)) <= len(above) / 2:
        return True  # a seed or a name, of which only the start has arrived
    if not re.search("[.,]\\d", last[-1]) and len(above) > 2 and all(re.search("[.,]\\d", cell) for cell in above):
        return True
    note(f"the last line has no line end: if it is still being written, its {last[-1]!r} may be cut short")
    return False
