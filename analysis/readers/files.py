"""One file of any supported format, as logs. Nothing is ever unpickled."""

import gzip
import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, cast

import numpy as np
import pandas as pd

from mbbench.analysis.readers import columns, numbers
from mbbench.analysis.readers.delimited import MONITOR_COLUMNS, read_delimited
from mbbench.analysis.readers.json_logs import read_json
from mbbench.analysis.readers.log import Log, NotALogError, Note, Reading
from mbbench.analysis.readers.table import read_table
from mbbench.analysis.text import count
from mbbench.errors import InputError

SIZE_LIMIT = 200 * 10**6
"""Bytes in one file, after decompression."""
EVENTS_SIZE_LIMIT = 4000 * 10**6

_SUFFIXES = {".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".npz"}
_PICKLES = {".pkl", ".pickle", ".pt", ".pth", ".npy", ".joblib"}


def may_be_log(path: Path) -> bool:
    return is_events(path) or _suffix(path) in _SUFFIXES


def is_events(path: Path) -> bool:
    return "tfevents" in path.name


def is_monitor(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith("monitor.csv")


def read_file(path: Path, reading: Reading, note: Note) -> list[Log]:
    return read_parts([path], reading, note)


def read_parts(paths: list[Path], reading: Reading, note: Note) -> list[Log]:
    """Files that are parts of one log: the event files of a restarted run, or the monitors of parallel environments."""
    tables, skipped = [], []
    for path in paths:
        try:
            with naming(path):
                tables.append(_table(path, reading, note))
        except NotALogError as error:
            skipped.append(error)
    if not tables:
        raise skipped[-1]
    if len(tables) > 1:
        note(f"read together with {count(len(tables) - 1, 'file')} beside it, as parts of one run")
    with naming(paths[0]):
        table, semicolons = tables[0], tables[0].attrs.get("delimiter") == ";"
        if "monitor" in tables[0].attrs:
            return _read_monitors(tables, reading, note, semicolons)
        if len(tables) > 1:  # a scalar that one part lacks is absent there, not NaN
            names = list(dict.fromkeys(name for part in tables for name in part))
            table = pd.concat([part.reindex(columns=names, fill_value="") for part in tables])
        logs = read_table(table, reading, note, semicolons)
    stem = paths[0].name.lower().partition(".")[0]
    kind = columns.kind_of_return(stem) if stem in ("eval", "train") else None  # as mbrl-lib and TD-MPC2 name theirs
    return [replace(log, returns=log.returns or kind) for log in logs]


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Puts the file's name before whatever goes wrong in reading it."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{path}: {error}") from error
    except (gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path}: the archive is damaged or incomplete ({error})") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _table(path: Path, reading: Reading, note: Note) -> pd.DataFrame:
    if _suffix(path) in _PICKLES:
        raise InputError("pickles can run code, so mbbench never loads one. Save the curve as CSV.")
    limit = EVENTS_SIZE_LIMIT if is_events(path) else SIZE_LIMIT
    _check_size(path.stat().st_size, limit)
    with cast(IO[bytes], gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")) as file:
        if is_events(path):
            from mbbench.analysis.readers.events import read_events  # protobuf is slow to import

            return read_events(file, reading, limit, note)
        content = file.read(limit + 1)
    _check_size(len(content), limit)
    if _suffix(path) == ".npz":
        return _evaluations(content)
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"it is not UTF-8 text (see byte {error.start:,}). Save it as CSV in UTF-8.") from error
    if "\0" in text:
        raise InputError("it has NUL bytes, so it is damaged or not UTF-8 text. Save it as CSV in UTF-8.")
    if not text.strip():
        raise NotALogError("it is empty")
    if re.match(r"\s*(\{|\[\s*[\[{\]])", text) or _suffix(path) in (".json", ".jsonl", ".ndjson"):
        return read_json(text, reading.x, note)
    table, delimiter = read_delimited(text, reading.x, note)
    table.attrs["delimiter"] = delimiter
    if {name.lower() for name in table} >= MONITOR_COLUMNS:
        table.attrs["monitor"] = _monitor_header(text)
    return table


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise InputError(
            f"it is larger than the limit of {limit // 10**6:,} MB. Keep only its step and return columns."
        )


def _evaluations(content: bytes) -> pd.DataFrame:
    """Stable-Baselines3's evaluations.npz."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if not {"timesteps.npy", "results.npy"} <= set(archive.namelist()):
            raise NotALogError("it lacks the arrays `timesteps` and `results` of Stable-Baselines3's evaluations.npz")
        _check_size(sum(member.file_size for member in archive.infolist()), SIZE_LIMIT)
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            steps, results = arrays["timesteps"], arrays["results"]
        returns = results.reshape(len(steps), -1).mean(axis=1) if len(steps) else []
        return pd.DataFrame({"timesteps": steps, "evaluation_return": returns}).rename_axis("evaluation")
    except (ValueError, TypeError, MemoryError) as error:
        raise InputError(f"its arrays are not plain numbers with a row per evaluation ({error})") from error


def _monitor_header(text: str) -> dict[str, object]:
    comment = re.search(r"#\s*(\{.*\})", text[:10_000])
    try:
        return dict(json.loads(comment[1])) if comment else {}
    except ValueError:
        return {}


def _read_monitors(tables: list[pd.DataFrame], reading: Reading, note: Note, semicolons: bool) -> list[Log]:
    """Stable-Baselines3's monitors log each episode's length and end, so steps are the running sum in order of time."""
    parts = []
    for table in tables:
        named = table.rename(columns=str.lower)
        named = named.loc[:, ~named.columns.duplicated()]
        part = {name: numbers.parse(named[name], whole=name == "l", semicolons=semicolons)[0] for name in "rlt"}
        started = table.attrs.get("monitor", {}).get("t_start")
        ended = part["t"] + (started if isinstance(started, float | int) else 0)
        parts.append(named.assign(**part, ended=ended).dropna(subset="l"))
    episodes = pd.concat(parts).sort_values("ended", kind="stable")
    step = "running sum of l"
    episodes = episodes.assign(**{step: episodes["l"].cumsum()}).drop(columns="ended").rename(columns={"t": "time"})
    logs = read_table(episodes, replace(reading, x=reading.x or step, y=reading.y or "r"), note, semicolons)
    env = tables[0].attrs["monitor"].get("env_id")
    return [replace(log, env=env if isinstance(env, str) and env != "None" else None, returns="train") for log in logs]
