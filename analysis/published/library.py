"""Published curves in the data model, read by the same readers as any log."""

import numpy as np

from mbbench.analysis.core.data import Curves, Run, Series, Summary
from mbbench.analysis.core.names import task_family, task_name
from mbbench.analysis.published.catalogue import File, Reference, Source, sources
from mbbench.analysis.published.download import local_copy
from mbbench.analysis.published.recorded import recorded_curves
from mbbench.analysis.readers.files import read_file
from mbbench.analysis.readers.log import Log, Reading
from mbbench.analysis.readers.paths import read_name


class Library:
    """Reads each file once, however many tasks it holds."""

    def __init__(self) -> None:
        self._logs: dict[tuple[str, str | None], list[Log]] = {}

    def curves(self, reference: Reference, task: str) -> Curves:
        source = reference.source
        if source.recorded:
            return recorded_curves(reference, task)
        runs = []
        for file in reference.files(task):
            for log in self._read(source, file):
                if len(file.envs) > 1 and task_family(task_name(log.env or "")) != task:
                    continue
                if file.method not in (None, log.algo):
                    continue
                steps = log.series.steps + source.step_offsets.get(reference.algo, 0)
                run = Run(
                    algo=reference.label,
                    env=next(env for env in file.envs if task_family(env) == task),
                    seed=log.seed or read_name(log.column or file.path).seed or "0",
                    series=Series(steps, log.series.values),
                    source=reference.label,
                    protocol=reference.protocol(task),
                    published=True,
                    checksums={source.address(file): file.sha256},
                )
                runs.append(run)
        if source.summary_of:
            return Curves(summaries=[unmixed(runs, source.summary_of)])
        return Curves(runs, quantity=source.protocol.quantity)

    def _read(self, source: Source, file: File) -> list[Log]:
        key = (file.sha256, source.column)
        if key not in self._logs:
            self._logs[key] = read_file(local_copy(source, file), Reading(y=source.column), note=lambda _: None)
        return self._logs[key]


def unmixed(made_up: list[Run], count: int) -> Summary:
    """The mean and deviation from which a file's seeds were made up. Its row for step 0 is another algorithm's."""
    first = made_up[0]
    real = first.series.steps > 0
    values = np.array([run.series.values[real] for run in made_up])
    return Summary(
        algo=first.algo,
        env=first.env,
        series=Series(first.series.steps[real], values.mean(axis=0)),
        deviation=values.std(axis=0),
        count=count,
        source=first.source,
        protocol=first.protocol,
        published=first.published,
        checksums=first.checksums,
    )


def made_up_seeds(checksum: str) -> tuple[Source, File] | None:
    """The catalogue's entry, if a user's file is one of those whose seeds are not runs."""
    held = ((source, file) for source in sources() if source.summary_of for file in source.files)
    return next(((source, file) for source, file in held if file.sha256 == checksum), None)
