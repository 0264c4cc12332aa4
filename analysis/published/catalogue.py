"""What is known about the published curves without downloading them. This imports no numerical library."""

import json
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.resources import files
from typing import Any

from pydantic import TypeAdapter

from mbbench import text
from mbbench.analysis.core.names import algorithm_name, task_family
from mbbench.analysis.core.protocol import Protocol
from mbbench.errors import unknown
from mbbench.runs import RunRecord
from mbbench.task_suites import DISTRACTING, suite_of

RECORDED_FILE = files("mbbench.analysis.published").joinpath("recorded.json")


@dataclass(frozen=True)
class File:
    algo: str
    envs: tuple[str, ...]
    path: str
    sha256: str
    method: str | None = None
    """The file's own name for the algorithm, where it holds several."""


@dataclass(frozen=True)
class Source:
    name: str
    licence: str
    citation: str
    seeds: str
    settings: str
    protocol: Protocol
    repository: str = ""
    commit: str = ""
    files: tuple[File, ...] = ()
    simulator: str = "dm_control"
    caveat: str = ""
    summary_of: int | None = None
    """Where set, the files' seeds were made up from the mean and deviation of this many runs."""
    step_offsets: Mapping[str, int] = field(default_factory=dict)
    decides: bool = True
    """Whether its settings are known well enough for a verdict. If not, its curves are only shown."""
    column: str | None = None
    """The files' column to read, where it is not the return."""
    recorded: bool = False
    """Whether it holds this project's own runs, which ship in the package and are no paper's."""

    def address(self, file: File) -> str:
        """The same below GitHub's raw host, a mirror and the cache."""
        return f"{self.repository}/{self.commit}/{file.path}"


@dataclass(frozen=True)
class Reference:
    """One algorithm's curves in one source."""

    algo: str
    source: Source

    @property
    def label(self) -> str:
        return f"{self.algo}:{self.source.name}"

    @property
    def tasks(self) -> list[str]:
        envs = (env for file in self.source.files if file.algo == self.algo for env in file.envs)
        return sorted({task_family(env) for env in envs})

    def protocol(self, task: str) -> Protocol:
        return replace(self.source.protocol, budget=_document("catalogue")["budgets"].get(self.algo, {}).get(task))

    def files(self, task: str) -> list[File]:
        return [file for file in self.source.files if file.algo == self.algo and task in map(task_family, file.envs)]


@dataclass(frozen=True)
class RecordedReference(Reference):
    """This project's own runs of one preset."""

    run_label: str
    """The label that the runs were launched under, such as `mbpo-quick`."""
    preset: str
    envs: tuple[str, ...]

    @property
    def label(self) -> str:
        return f"{self.run_label}:{self.source.name}"

    @property
    def tasks(self) -> list[str]:
        return sorted({task_family(env) for env in self.envs})


@cache
def _document(name: str) -> dict[str, Any]:
    return tomllib.loads(files("mbbench.analysis.published").joinpath(f"{name}.toml").read_text(encoding="utf-8"))


@cache
def sources() -> list[Source]:
    entries = [entry | {"files": _document("files")[key]} for key, entry in _document("catalogue")["sources"].items()]
    return TypeAdapter(list[Source]).validate_python(entries)


@cache
def references() -> dict[str, list[Reference]]:
    """By algorithm, in the order in which they serve as defaults."""
    held = {(file.algo, source.name): source for source in sources() for file in source.files}
    defaults = _document("catalogue")["defaults"]
    return {algo: [Reference(algo, held[algo, name]) for name in names] for algo, names in defaults.items()}


@cache
def recorded_entries() -> list[dict[str, Any]]:
    """The record, curve and metrics of each run in recorded.json."""
    return json.loads(RECORDED_FILE.read_bytes())["runs"]


@cache
def recorded_references() -> list[RecordedReference]:
    """One for each preset, with the paper's first."""
    entry = dict(_document("catalogue")["recorded"])
    algo = entry.pop("algo")
    source = TypeAdapter(Source).validate_python(entry | {"recorded": True})
    envs: dict[tuple[str, str], list[str]] = {}
    for run in recorded_entries():
        record = RunRecord.model_validate(run["record"])
        if (record.algo, record.physics) == (algo, source.protocol.physics):
            envs.setdefault((record.label, record.preset), []).append(record.task)
    return [
        RecordedReference(algo, source, label, preset, tuple(envs[label, preset])) for label, preset in sorted(envs)
    ]


def candidates_for(algo: str) -> list[Reference]:
    """The published sources, and after them this project's own runs."""
    own = [reference for reference in recorded_references() if reference.algo == algo]
    return [*references().get(algo, []), *own]


def named(name: str) -> list[Reference]:
    """What `ALGO` or `ALGO:SOURCE` may stand for. The label of a further preset of ours stands for that alone."""
    for preset in recorded_references():
        if name.lower() == preset.label and preset.run_label != preset.algo:
            return [preset]
    algo, _, source = name.lower().partition(":")
    algo = algorithm_name(algo)
    if algo not in references():
        raise unknown("published algorithm", algo, references(), "`mbbench list published` shows them all.")
    matching = [reference for reference in candidates_for(algo) if source in ("", reference.source.name)]
    if not matching:
        raise unknown("published source", f"{algo}:{source}", [reference.label for reference in candidates_for(algo)])
    return matching


def choose(
    candidates: list[Reference], task: str, like: Protocol | None = None, preset: str | None = None
) -> Reference | None:
    """Returns the first that has the task and the quantity of `like`.

    Among published sources, it prefers the same kind of observation, then the same version of the algorithm, and then
    the same rules. This project's own runs come last, and among them it prefers the same preset.
    """
    wanted = like or Protocol()

    def mismatches(reference: Reference) -> list[bool]:
        if isinstance(reference, RecordedReference):
            return [True, reference.preset != preset]
        protocol = reference.source.protocol
        names = ("obs", "version", "rules")
        return [False, *(getattr(wanted, name) not in (None, getattr(protocol, name)) for name in names)]

    holding = [reference for reference in candidates if task in reference.tasks]
    holding = [reference for reference in holding if reference.source.protocol.quantity == wanted.quantity]
    deciding = [reference for reference in candidates if reference.source.decides]
    if other_variant(deciding, task):
        # Whoever asks has probably run the wrong one of two like tasks. A source that cannot decide must not hide that.
        holding = [reference for reference in holding if reference.source.decides]
    return min(holding, key=mismatches, default=None)


def other_variant(candidates: list[Reference], task: str) -> str | None:
    """A published task that is easily taken for this one, as HumanoidTruncatedObs is for Humanoid."""
    other = task.removesuffix("TruncatedObs") if task.endswith("TruncatedObs") else f"{task}TruncatedObs"
    return other if any(other in reference.tasks for reference in candidates) else None


def random_return(task: str, physics: str | None = None) -> float | None:
    """A task that `physics` does not change has only the figure for the installed one."""
    if task in _document("catalogue")["human_scales"]:
        return float(_document("catalogue")["human_scales"][task]["random"])
    measured = _document("random_returns")
    task = task.removesuffix(DISTRACTING)
    entry = measured.get(physics or "installed", {}).get(task) or measured["installed"].get(task)
    return float(entry["mean"]) if entry else None


def random_play(task: str, protocol: Protocol) -> float | None:
    """Returns what random play scores, in the curve's own quantity. As a success rate, that counts as 0."""
    return 0.0 if protocol.quantity == "success" else random_return(task, protocol.physics)


def yardstick(task: str) -> float | None:
    if task in _document("catalogue")["human_scales"]:
        return float(_document("catalogue")["human_scales"][task]["human"])
    return suite_of(task).max_return or _document("catalogue")["yardsticks"].get(task)


def cited_figures(algo: str | None, task: str) -> Iterator[str]:
    for entry in _document("catalogue")["figures"]:
        if entry["algo"] == algo and task in entry["returns"]:
            when = f" at {text.short(entry['step'])} steps" if "step" in entry else ""
            yield f"For comparison only, {algo}'s paper reports {entry['returns'][task]}{when} ({entry['citation']})."


def listing() -> str:
    """The catalogue, for a terminal."""
    blocks = []
    for candidates in map(candidates_for, references()):
        for reference in candidates:
            source = reference.source
            protocol = source.protocol
            preset = reference.preset if isinstance(reference, RecordedReference) else None
            defaults = [task for task in reference.tasks if choose(candidates, task, protocol, preset) is reference]
            tasks = [f"{task}*" if task in defaults else task for task in reference.tasks]
            facts = [f"seeds: {source.seeds}", f"from {protocol.obs}", protocol.words]
            facts += [str(protocol.smoothing)] if protocol.smoothing else []
            facts += [f"physics: {protocol.physics}"] if protocol.physics else []
            facts += [f"protocol: {protocol.rules}"] if protocol.rules else []
            facts += [] if source.decides else ["never decides a verdict"]
            place = "In the package" if source.recorded else f"{source.repository}@{source.commit[:10]}"
            lines = ["; ".join(facts), " ".join(tasks), f"{source.citation}. {place}, {source.licence}"]
            blocks.append("\n".join([reference.label, *(text.paragraph(line, "  ", "    ") for line in lines)]))
    return "\n\n".join([*blocks, "* The default for this algorithm and its version, task and kind of observation."])
