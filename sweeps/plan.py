"""Turns a sweep into its runs, with every setting resolved. Bad input ends here, before anything is written."""

import json
import sys
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import Field, NonNegativeInt, PositiveInt, ValidationError

from mbbench.algos.config import Config
from mbbench.algos.registry import ALGORITHMS, Algorithm, load_algorithm
from mbbench.envs import Task, get_task
from mbbench.envs.check import check_task
from mbbench.errors import InputError, unknown
from mbbench.runs import RunFolder, RunRecord
from mbbench.sweeps.sweep import Sweep, explain
from mbbench.sweeps.warm_start import describe_start

C = TypeVar("C", bound=Config)
_Dimension = Annotated[str, Field(pattern=r"^(0|[1-9]\d*)$")]


class EnvSettings(Config):
    time_limit: PositiveInt
    action_repeat: PositiveInt
    kwargs: dict[str, Any]
    # A record leaves these out while they have their defaults.
    image_size: int = Field(Task.image_size, ge=8, le=1024)
    crop: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt, NonNegativeInt] = (0, 0, 0, 0)
    grey: bool = False
    fixed_actions: dict[_Dimension, float] = {}  # noqa: RUF012
    action_bounds: dict[_Dimension, tuple[float, float]] = {}  # noqa: RUF012
    live: bool = False


def plan(sweep: Sweep) -> list[RunRecord]:
    """The sweep's runs, ordered by algorithm, variant, task and seed."""
    if not sweep.algos:
        raise InputError(f"name an algorithm: {', '.join(ALGORITHMS)}, or your own as file.py:Class")
    find_users_modules()
    start = {part: describe_start(part, run) for part, run in sweep.starts().items()}
    algorithms = [load_algorithm(spec) for spec in dict.fromkeys(sweep.algos)]
    _check_scopes([*sweep.set, *sweep.grid], algorithms)
    runs: dict[RunFolder, RunRecord] = {}
    tried: list[tuple[Task, bool]] = []
    for algorithm in algorithms:
        tasks = list(_tasks(sweep, algorithm))
        for values, task in product(product(*sweep.grid.values()), tasks):
            overrides = {**sweep.set, **dict(zip(sweep.grid, values, strict=True))}
            variant = _resolve(sweep, algorithm, task, overrides, several=len(algorithms) > 1)
            variant = _started_from(variant, start, named=bool(sweep.name))
            _check_pairing(algorithm, variant, tried)
            for seed in sweep.seeds:
                run = variant.model_copy(update={"seed": seed})
                if runs.setdefault(folder := RunFolder.under(sweep.out, run), run).identity() != run.identity():
                    raise InputError(f"two different runs would share {folder.path}: launch them apart, with --name")
    return list(runs.values())


def find_users_modules() -> None:
    """Makes those in the current folder importable, as `python -m` does."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def task_of(record: RunRecord) -> Task:
    return get_task(record.task, record.obs).configured(**{"live": False, **record.env})


def _check_pairing(algorithm: Algorithm, record: RunRecord, tried: list[tuple[Task, bool]]) -> None:
    """`tried` remembers the tasks that have been built, and whether their actions are discrete."""
    agent_type, task = algorithm.agent_type, task_of(record)
    if record.obs not in agent_type.observations:
        fix = "use --obs state, or dreamerv2" if record.obs == "pixels" else "use --obs pixels"
        raise InputError(f"{algorithm.name} cannot learn {task.name} from {record.obs}: {fix}")
    if not any(known == task for known, _ in tried):
        tried.append((task, check_task(task)))
    if (task, True) in tried and not agent_type.discrete_actions:
        raise InputError(
            f"cannot use task {task.name}: its actions are Discrete, and {algorithm.name} needs a continuous Box. "
            "dreamerv2 takes either"
        )
    agent_type.check(agent_type.config_type.model_validate(record.config), task)


def _tasks(sweep: Sweep, algorithm: Algorithm) -> Iterator[Task]:
    agent_type = algorithm.agent_type
    if sweep.preset not in agent_type.preset_names:
        raise unknown(f"preset of {algorithm.name}:", sweep.preset, agent_type.preset_names)
    for name in sweep.envs or [agent_type.default_task]:
        if name == "paper" and not agent_type.paper_suite:
            raise InputError(f"{algorithm.name} has no published suite: name its tasks with --env")
        if name == "paper":
            yield from (get_task(task, sweep.obs or agent_type.paper_obs) for task in agent_type.paper_suite)
        else:
            task = get_task(name, sweep.obs)
            yield get_task(name, sweep.obs or agent_type.preset(sweep.preset, task).obs)


def _check_scopes(keys: list[str], algorithms: list[Algorithm]) -> None:
    scopes = ["env", *(algorithm.name for algorithm in algorithms)]
    for key in keys:
        scope, dot, _ = key.partition(".")
        having = [a.name for a in algorithms if scope in a.agent_type.config_type.model_fields]
        if (dot and scope in scopes) or len(having) == len(algorithms):
            continue
        if having:
            lacking = ", ".join(a.name for a in algorithms if a.name not in having)
            raise InputError(f"{lacking} has no setting {key!r}: scope it, as in {having[0]}.{key}")
        if dot:
            raise unknown(
                "scope", scope, scopes, f"{key!r} must be scoped to the task or to an algorithm of this sweep."
            )
        if key in EnvSettings.model_fields or key in Sweep.model_fields:
            spelling = f"--set env.{key}=..." if key in EnvSettings.model_fields else f"--{key.replace('_', '-')}"
            raise InputError(f"{key} is not a setting of the algorithm: use {spelling}")
        raise unknown("setting", key, {k: None for a in algorithms for k in a.agent_type.config_type.model_fields})


def _resolve(sweep: Sweep, algorithm: Algorithm, task: Task, overrides: Mapping[str, Any], several: bool) -> RunRecord:
    preset = algorithm.agent_type.preset(sweep.preset, task)
    scopes = ("env.", *(f"{key.split('.')[0]}." for key in overrides if not _is_setting(key, algorithm)))
    own = {key: value for key, value in overrides.items() if not key.startswith(scopes)}
    own |= _within(algorithm.name, overrides)
    of_env = _within("env", overrides)

    config_type = algorithm.agent_type.config_type
    config = _validate(config_type, preset.settings, own, f"{algorithm.name} setting").model_dump(mode="json")
    env_defaults = {"time_limit": task.time_limit, "action_repeat": preset.action_repeat, "kwargs": dict(task.kwargs)}
    env_defaults |= {"live": task.live, **preset.env}
    env_settings = _validate(EnvSettings, env_defaults, of_env, "task setting")
    env = env_settings.model_dump(mode="json", exclude_defaults=True)
    if task.obs == "state" and (unused := [key for key in ("image_size", "crop", "grey") if key in of_env]):
        raise InputError(f"env.{unused[0]} is for images: add --obs pixels")

    resolved = {**config, "env": env_settings.model_dump(mode="json")}
    chosen = {key: _at(key, resolved) for key in sorted([*own, *(f"env.{key}" for key in of_env)])}
    defaults = {**config_type.model_construct(**preset.settings).model_dump(mode="json", warnings=False)}
    defaults["env"] = EnvSettings.model_validate(env_defaults).model_dump(mode="json")
    varied = {key.removeprefix(f"{algorithm.name}.") for key in sweep.grid}
    if sweep.name:
        parts, shown = [sweep.name, *[algorithm.name] * several], {k: v for k, v in chosen.items() if k in varied}
    else:
        parts, shown = [algorithm.name, *[sweep.preset] * (sweep.preset != "paper")], chosen
        parts += [task.obs] * (task.obs != "state")

    steps = sweep.steps or preset.steps
    notes = list(algorithm.agent_type.preset(sweep.preset, task.configured(**env)).notes)
    if sweep.preset == "paper" and not preset.published:
        notes.append("the authors published no settings for this task, so the algorithm's defaults stand in")
    if steps <= (warm_up := config.get("random_steps", 0) * env["action_repeat"]):
        notes.append(f"the run ends within its {warm_up:,} random steps, and will learn nothing")
    return RunRecord(
        label="-".join([*parts, *(f"{key}={show(value)}" for key, value in shown.items())]),
        algo=algorithm.identifier,
        source=algorithm.source,
        revision=algorithm.revision,
        task=task.name,
        seed=0,
        preset=sweep.preset,
        config=config,
        env=env,
        obs=task.obs,
        departures={key: value for key, value in chosen.items() if value != _at(key, defaults)},
        published_settings=preset.published,
        notes=notes,
        steps=steps,
        eval_every=sweep.eval_every or preset.eval_every,
        eval_episodes=sweep.eval_episodes or preset.eval_episodes,
    )


def _started_from(record: RunRecord, start: dict[str, str], named: bool) -> RunRecord:
    notes = [f"starts from the {part} of {run}, whose steps it does not count" for part, run in start.items()]
    label = "-".join([record.label, *(f"init_{part}" for part in start if not named)])
    return record.model_copy(update={"start": start, "label": label, "notes": [*record.notes, *notes]})


def show(value: Any) -> str:
    """A setting's value, short and the same however it was typed."""
    if isinstance(value, list):
        return ",".join(map(show, value))
    return value if isinstance(value, str) else json.dumps(value).removesuffix(".0")


def _is_setting(key: str, algorithm: Algorithm) -> bool:
    return key.split(".")[0] in algorithm.agent_type.config_type.model_fields


def _within(scope: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key.removeprefix(f"{scope}."): value for key, value in settings.items() if key.startswith(f"{scope}.")}


def _at(dotted_key: str, tree: Any) -> Any:
    for key in dotted_key.split("."):
        tree = tree.get(key) if isinstance(tree, Mapping) else None
    return tree


def _put(tree: Any, keys: list[str], value: Any) -> Any:
    if not keys:
        return value
    tree = tree if isinstance(tree, Mapping) else {}
    return {**tree, keys[0]: _put(tree.get(keys[0]), keys[1:], value)}


def _validate(config_type: type[C], defaults: Mapping[str, Any], overrides: Mapping[str, Any], kind: str) -> C:
    for key, value in overrides.items():
        defaults = _put(defaults, key.split("."), value)
    try:
        return config_type.model_validate(defaults)
    except ValidationError as error:
        raise explain(error, config_type, kind) from None
