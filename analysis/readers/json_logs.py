"""JSON and JSON Lines: records (Ray, Dreamer's metrics), lists per column, or Dreamer's lists of scores per run."""

import json
from collections.abc import Iterator
from typing import Any

import pandas as pd

from mbbench.analysis.readers import columns
from mbbench.analysis.readers.log import NotALogError, Note
from mbbench.errors import InputError


def read_json(text: str, step: str | None, note: Note) -> pd.DataFrame:
    try:
        records, place = _records(text, note)
        rows = [(number, row) for number, record in records for row in _rows(record, step)]
    except RecursionError:
        raise NotALogError("its JSON is nested too deeply to be a log") from None
    if len(rows) < 2 and place == "record" and not text.lstrip().startswith("["):
        raise NotALogError("it holds a single JSON object, and no list of steps")
    names = dict.fromkeys(name for _, row in rows for name in row)
    table = {name: [row.get(name, "") for _, row in rows] for name in names}
    return pd.DataFrame(table, pd.Index([number for number, _ in rows], name=place), dtype=object)


def _records(text: str, note: Note) -> tuple[list[tuple[int, Any]], str]:
    try:
        document = json.loads(text)
        return list(enumerate(document if isinstance(document, list) else [document], 1)), "record"
    except ValueError as error:
        whole_error = error
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    records: list[tuple[int, Any]] = []
    for number, line in lines:
        try:
            records.append((number, json.loads(line)))
        except ValueError as error:
            if not records:
                raise InputError(f"it is not valid JSON: {whole_error}") from error
            if number != lines[-1][0]:
                raise InputError(f"line {number} is not valid JSON. Mend or delete that line.") from error
            note(f"line {number} is only half written, and was left out")
    return records, "line"


def _rows(record: Any, step: str | None) -> Iterator[dict[str, Any]]:
    if not isinstance(record, dict):
        raise NotALogError("its JSON is not a list of objects with a step and a return")
    if "xs" in record and str(record.get("task")).startswith("stats_"):  # Dreamer's averages over tasks are no runs
        return
    flat = dict(_flattened(record))
    lists = {name: value for name, value in flat.items() if isinstance(value, list)}
    single = {name: value for name, value in flat.items() if name not in lists}
    steps = columns.steps(lists, step) if lists else []
    if not steps:
        yield single
        return
    length = len(lists[steps[0]])
    for name, values in lists.items():
        if len(values) != length and (columns.is_return(name) or columns.find([name], columns.PLAIN_VALUE)):
            raise InputError(f"a run has {length} values in {steps[0]}, but {len(values)} in {name}")
    lists = {name: values for name, values in lists.items() if len(values) == length}
    for point in zip(*lists.values(), strict=True):
        yield single | {name: value for name, value in zip(lists, point, strict=True) if value is not None}


def _flattened(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}/")
        elif value is not None:
            yield prefix + name, value
