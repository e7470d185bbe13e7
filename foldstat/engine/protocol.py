"""The wire format as text: `key<TAB>value` lines that `sort` and Hadoop can carry."""

import base64
import binascii
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import field
from typing import Any, NoReturn, Self

from foldstat.core import errors, wire
from foldstat.core.wire import Record
from foldstat.engine.partial import PartialAccumulator, PartialAggregate
from foldstat.engine.scan import PassGroupKey
from foldstat.engine.spill import SpillPolicy
from foldstat.mappers.splits import UnsplittableInputError


class Shard(Record):
    """One partition of a partial aggregate, as a task writes it."""

    pass_group: PassGroupKey
    bucket: int
    partial: PartialAggregate
    # (signature, source) pairs, by which `--reducer` learns how each `--mapper` was run.
    mapper_contexts: list[Any] = field(default_factory=list)


class TaskFailure(Record):
    """A task's error. It is written as output, so that the user sees it without reading logs."""

    status: int  # The exit status, or 0 if a byte range was unsplittable.
    message: str
    split_index: int = 0

    @classmethod
    def from_error(cls, error: Exception, split_index: int = 0) -> Self:
        if isinstance(error, UnsplittableInputError):
            return cls(0, "", split_index)
        if isinstance(error, errors.FoldstatError):
            return cls(error.status, str(error), split_index)
        return cls(1, f"a task failed: {type(error).__name__}: {error}", split_index)

    def raise_error(self) -> NoReturn:
        """Raise the FoldstatError of `status`, or UnsplittableInputError if `status` is 0."""
        if not self.status:
            raise UnsplittableInputError
        classes_by_status = {
            error_class.status: error_class
            for error_class in (errors.UsageError, errors.InputError)
        }
        raise classes_by_status.get(self.status, errors.FoldstatError)(self.message)


def encode_text(value: Any) -> str:
    return base64.b64encode(wire.encode(value)).decode("ascii")


def decode_text(text: str | bytes) -> Any:
    """Invert `encode_text`. Raises InputError if `text` is not its output."""
    try:
        return wire.decode(base64.b64decode(text.strip()))
    except binascii.Error, ValueError:
        raise errors.InputError("this is not a foldstat state") from None


def combine_shards(
    items: Iterable[Shard | TaskFailure], policy: SpillPolicy | None = None
) -> Iterator[Shard | TaskFailure]:
    """Yield the failures in `items`, then one merged shard for each pass group and bucket.

    Raises InputError for an item of any other type.
    """
    accumulators: dict[tuple[PassGroupKey, int], PartialAccumulator] = defaultdict(
        lambda: PartialAccumulator(policy)
    )
    contexts: dict[tuple[PassGroupKey, int], list[Any]] = defaultdict(list)
    for item in items:
        if isinstance(item, TaskFailure):
            yield item
        elif isinstance(item, Shard):
            key = (item.pass_group, item.bucket)
            accumulators[key].add_partial(item.partial)
            signatures = {signature for signature, _ in contexts[key]}
            contexts[key] += [
                (signature, source)
                for signature, source in item.mapper_contexts
                if signature not in signatures
            ]
        else:
            raise errors.InputError("this is not a mapper's output")
    for key in sorted(accumulators):
        yield Shard(*key, accumulators.pop(key).build_total(), contexts[key])


def collect_partitions(
    items: Iterable[Shard | TaskFailure], bucket_count: int
) -> dict[PassGroupKey, list[PartialAggregate]]:
    """Return `bucket_count` partitions for each pass group. A missing partition has no splits.

    Raises the error of the earliest split if `items` has failures.
    """
    partitions_by_group: dict[PassGroupKey, list[PartialAggregate]] = defaultdict(
        lambda: [PartialAggregate() for _ in range(bucket_count)]
    )
    failures = []
    for item in items:
        if isinstance(item, TaskFailure):
            failures.append(item)
        else:
            partitions = partitions_by_group[item.pass_group]
            # Duplicate output is detected later, as duplicate splits.
            splits = partitions[item.bucket].splits + item.partial.splits
            partitions[item.bucket] = item.partial.replace(splits=splits)
    if failures:
        # Status 0 has priority: a split boundary inside a quoted field causes spurious errors.
        min(failures, key=lambda failure: (failure.status > 0, failure.split_index)).raise_error()
    return dict(partitions_by_group)
