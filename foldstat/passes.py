"""A pass is one scan of some data. Jobs plan passes, and runners run them."""

import dataclasses
import functools
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Concatenate, NoReturn, Protocol

import polars as pl

from foldstat.core.errors import FoldstatError
from foldstat.core.wire import Record
from foldstat.engine.dataset import Dataset
from foldstat.engine.result import Result
from foldstat.mappers.source import Column, Source
from foldstat.storage.input_files import InputFile

__all__ = ["Pass", "SinglePassPlan", "step"]

type Columns = Mapping[str, Column] | Sequence[str]


@dataclass
class Input:
    """Input files, the source that reads them, and notes on the files that are left out."""

    source: Source
    files: list[InputFile]
    notes: list[str] = field(default_factory=list)


class StepCall(Record):
    """A call of a `@step` method, by which a task builds its pass."""

    group_index: int | None  # Of the option group that has the method; None for the job itself.
    method_name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass
class Pass:
    """How blocks of rows become one state. Return it from a `@step` method.

    Attributes:
        prepare: Returns the state of one block: a `State`, a frame (which is stored, and comes back
            as a `Dataset`), or a dict of these.
        columns: The source's columns to parse, or a `Column` for each name in the block.
        skips: For each reason to leave a row out, a condition on `columns`.
        rejects: For each cause that makes a row an error, a condition on `columns`.
        finish: Runs on each reducer's partition of the merged state, and returns the same types.
        keep_skipped: Whether skipped rows stay in the block, with their reason in SKIPPED.
        source_rules: Whether the rows that the source excludes from every total are skipped.
        lenient_columns: The `columns` in which an unreadable value is no error. A number is NaN.
    """

    prepare: Callable[[pl.DataFrame], Any]
    columns: Columns
    skips: Mapping[str, pl.Expr] = field(default_factory=dict)
    rejects: Mapping[str, pl.Expr] = field(default_factory=dict)
    finish: Callable[[Any], Any] | None = None
    keep_skipped: bool = False
    source_rules: bool = True
    lenient_columns: Sequence[str] = ()
    call: StepCall | None = None  # Set by `step`.
    data: Input | Dataset | None = None  # Set by `over`. None is the job's own input.

    def over(self, data: Input | Dataset) -> Pass:
        """Return this pass over other `data` than the job's input. `--where` does not apply."""
        return dataclasses.replace(self, data=data)


type Plan[T] = Generator[Pass, Any, T]


@dataclass(frozen=True)
class SinglePassPlan:
    """The plan of a job that reads its input once, and needs only the state afterwards.

    Only this kind of plan can run from cached states, on a live pipe, or as one mrjob step.
    `present` receives the state of `scan`. It returns the result, or a plan of further passes over
    data sets that it has stored.
    """

    scan: Pass
    present: Callable[[Any], Result | Plan[Result]]

    def __iter__(self) -> Plan[Result]:
        state = yield self.scan
        return (yield from self.resume(state))

    def resume(self, state: Any) -> Plan[Result]:
        """Return the rest of the plan, given the final `state` of `scan`."""
        outcome = self.present(state)
        if isinstance(outcome, Result):
            return outcome
        return (yield from outcome)


type JobPlan = Plan[Result] | SinglePassPlan


class StepOwner(Protocol):
    """A job, or one of its option groups."""

    @property
    def group_index(self) -> int | None: ...

    @property
    def is_task_side(self) -> bool: ...


def step[OwnerT: StepOwner, **P](
    method: Callable[Concatenate[OwnerT, P], Pass],
) -> Callable[Concatenate[OwnerT, P], Pass]:
    """Mark a job's method that returns a `Pass`.

    In `plan`, a call only records the arguments, which must be values that `wire.encode` takes.
    Every runner then calls the method on a new instance of the job, which has the job's options
    and its `reader`, and nothing that `plan` has set.
    """

    @functools.wraps(method)
    def record_or_build(owner: OwnerT, /, *args: P.args, **kwargs: P.kwargs) -> Pass:
        if owner.is_task_side:
            return method(owner, *args, **kwargs)
        call = StepCall(owner.group_index, method.__name__, args, kwargs)
        return Pass(_reject_block, (), call=call)

    return record_or_build


def get_step_call(request: Pass) -> StepCall:
    """Return the call that `request` records. Raises FoldstatError if a task would build another
    pass from that call.
    """
    if request.call is None or request != Pass(
        _reject_block, (), call=request.call, data=request.data
    ):
        raise FoldstatError(
            "`plan` must yield a pass as a @step method has returned it; create or change a pass "
            "only inside such a method"
        )
    return request.call


def _reject_block(block: pl.DataFrame) -> NoReturn:
    raise FoldstatError("a pass cannot prepare a block in `plan`; yield it instead")
