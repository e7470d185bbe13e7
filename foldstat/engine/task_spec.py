"""The configuration of a task. Every runner builds its passes from these records alone."""

import functools
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self, cast

from foldstat.core.errors import FoldstatError
from foldstat.core.installation import get_package_versions
from foldstat.core.options import Options, OptionScope, get_side_input_paths, select_values
from foldstat.core.wire import Record
from foldstat.engine.dataset import Dataset, DatasetSource
from foldstat.engine.job_code import JobCode
from foldstat.mappers.source import Source
from foldstat.passes import Pass, StepCall, get_step_call
from foldstat.storage.resolve import make_paths_absolute

if TYPE_CHECKING:
    from foldstat.engine.context import PlannedJob


class MapSpec(Record):
    """All that a pass's state may depend on, apart from the input and the job's code.

    The state cache uses it as its key, so the map side cannot read what the key lacks.
    """

    options: dict[str, Any]
    reader: Source  # The job's own source.
    other_source: Source | None  # Of a pass over other data.
    call: StepCall


class PassSpec(Record):
    map_spec: MapSpec
    finish_options: dict[str, Any]  # The declared options that the map side is not given.
    launcher_option_names: list[str]  # The options that no task is given.
    max_rejects: int

    @classmethod
    def from_request(cls, job: PlannedJob, request: Pass) -> Self:
        """Return the specification of a pass that the plan of `job` has yielded."""
        call = get_step_call(request)
        declared = select_values(job.options, job.option_declarations)
        for name in get_side_input_paths(job.options, job.option_declarations):
            declared[name] = make_paths_absolute(declared[name])
        other_source: Source | None
        if isinstance(request.data, Dataset):  # Its state is never cached.
            map_options, other_source = declared, DatasetSource(request.data.template)
        else:
            scopes = (OptionScope.STATE, OptionScope.SOURCE)
            names = select_values(job.options, job.option_declarations, *scopes)
            map_options = {name: declared[name] for name in names}
            other_source = request.data.source if request.data else None
        return cls(
            MapSpec(map_options, job.context.input.source, other_source, call),
            {name: value for name, value in declared.items() if name not in map_options},
            [name for name in vars(job.options) if name not in declared],
            job.options.max_rejects,
        )

    def build_pass(self, job_class: type[PlannedJob]) -> TaskPass:
        spec = self.map_spec

        def call_step(values: dict[str, Any]) -> Pass:
            options = Options(values, [*self.launcher_option_names, *self.finish_options])
            return job_class.build_pass(options, spec.reader, spec.call)

        map_side = call_step(spec.options)

        @functools.cache
        def build_reduce_side() -> Pass:
            return (
                call_step(spec.options | self.finish_options) if self.finish_options else map_side
            )

        def finish_state(state: Any) -> Any:
            reduce_side = build_reduce_side()
            assert reduce_side.finish is not None
            return reduce_side.finish(state)

        fields: dict[str, Any] = vars(map_side) | {
            "finish": finish_state if map_side.finish else None
        }
        return TaskPass(**fields, spec=self, job_class=job_class)


@dataclass(kw_only=True)
class TaskPass(Pass):
    """A pass that has been built from its specification, and is ready to run."""

    spec: PassSpec
    job_class: type[PlannedJob]

    @property
    def source(self) -> Source:
        return self.spec.map_spec.other_source or self.spec.map_spec.reader

    @property
    def where(self) -> str | None:
        """The SQL condition of `--where`, which applies only to the job's own input."""
        map_spec = self.spec.map_spec
        return None if map_spec.other_source else map_spec.options["where"]


class TaskConfig(Record):
    """The configuration of a task of an mrjob runner, apart from its splits."""

    passes: list[tuple[JobCode, PassSpec]]
    scratch: str
    bucket_count: int
    finish: bool
    block_bytes: int | None
    versions: dict[str, str] = field(default_factory=dict)  # The launcher's, for other machines.
    hadoop: list[str] = field(default_factory=list)  # The command, if the user has named it.
    memory_limit: int | None = None  # Of one task; None if the task must find it.
    partition_count: int = 1  # Of a spilled state.

    def build_passes(self) -> list[TaskPass]:
        """Build `passes`. Raises FoldstatError if this node's packages differ from `versions`."""
        for name, expected in self.versions.items():
            if (actual := get_package_versions()[name]) != expected:
                raise FoldstatError(
                    f"a node has {name} {actual}, and the launcher {expected}; "
                    "`foldstat emr bundle DIR` writes what the nodes must install"
                )
        return [
            spec.build_pass(cast("type[PlannedJob]", code.load_class()))
            for code, spec in self.passes
        ]
