import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl

from foldstat.core import memory, wire
from foldstat.core.errors import UsageError, suggest_name
from foldstat.engine.dataset import Dataset, store_frames
from foldstat.engine.result import Result
from foldstat.job import option_types
from foldstat.job.base import Job
from foldstat.jobs.base.row_output import encode_output_rows
from foldstat.mappers.any_input import FORMATS, AnyInput
from foldstat.mappers.source import Column
from foldstat.passes import Input, Pass, Plan, step
from foldstat.reducers.bit_set import BitSet
from foldstat.reducers.keyed_sums import KeyedSums
from foldstat.reducers.state import partition_rows
from foldstat.stats.tables.hash_join import BuildSide, JoinSpec, batch_frames, cast_keys_to_string
lazy from foldstat.engine.description import Description

BROADCAST_BYTES = 16 << 20
BUCKET_BYTES = 64 << 20
MIN_BUCKETS = 8
MAX_BUCKETS = 1024
COMPRESSION_RATIO = 8  # The approximate factor by which gzip or Parquet shrinks a table.
_UNKNOWN_SIZE_BYTES = 1e18  # The assumed size of a pipe, which has no upper bound.
_LAST_FRAGMENT_ORDER = (1 << 62,)  # Sorts after the fragments of every input block.

type ColumnMapping = dict[str, str]  # From a column's name in the result to its name in its file.
type JoinOutput = tuple[Dataset, pl.DataFrame]  # The joined rows, and one row of counts.


@dataclass(frozen=True)
class JoinSide:
    """The left or the right input, and the columns that are read from it."""

    data: Input
    column_mapping: ColumnMapping
    is_right: bool

    def bind_pass(self, pass_: Pass) -> Pass:
        """Return `pass_` over this side. The left is the job's input, so `--where` applies."""
        return pass_.over(self.data) if self.is_right else pass_


class Join(Job):
    """Put the rows of two tables side by side where their keys are equal: foldstat join LEFT RIGHT.

    Keys are compared as written, so 007 is not 7, and an empty key matches nothing. A small side is
    sent to every task; two large ones are divided by key on disk. --where is about the left side.

    Example:
      foldstat join orders.csv customers.csv --on customer_id --how left -o joined.csv
    """

    result_title = "Joined rows"
    lists_rows = True
    source = AnyInput

    def configure_options(self) -> None:
        self.option(
            "--right",
            required=True,
            names_files=True,
            metavar="INPUT",
            help="the right side: a file, directory or glob (or name it second)",
        )
        self.option("--right-sheet", metavar="NAME", help="its sheet, if it is a workbook")
        self.option(
            "--on", required=True, type=option_types.parse_names, metavar="A,B", help="the keys"
        )
        self.option(
            "--right-on",
            type=option_types.parse_names,
            metavar="A,B",
            help="the right side's keys, if named otherwise",
        )
        self.option(
            "--how",
            choices=["inner", "left", "full", "anti"],
            default="inner",
            help="left keeps left rows that have no match, full all such rows, and anti only the "
            "left ones (default: inner)",
        )
        self.option(
            "--keep",
            type=option_types.parse_names,
            metavar="A,B",
            help="the columns (default: all)",
        )
        self.option(
            "--na-is-key",
            action="store_true",
            help="NA, NULL and the like are keys, as NA is Namibia's (default: they match nothing)",
        )
        self.option(
            "--broadcast-bytes",
            type=option_types.parse_count,
            default=BROADCAST_BYTES,
            metavar="N",
            help=f"a side up to this size is sent to every task (default: {BROADCAST_BYTES})",
        )

    def load_args(self, args: Sequence[str]) -> None:
        super().load_args(args)
        if len(self.options.args) == 2 and not self.options.right:
            left, right = self.options.args
            self.options = copy.replace(self.options, args=[left], right=right)

    def validate_options(self) -> None:
        options = self.options
        if options.right_on and len(options.right_on) != len(options.on):
            raise UsageError("--on and --right-on must name as many columns")
        if options.right == "-":
            raise UsageError("only the left side can be standard input")

    def plan(self) -> Plan[Result]:
        options = self.options
        right_input = self.open_right_input()
        self.right_files = [input_file.file for input_file in right_input.files]
        keys, output_columns, left, right = self.resolve_sides(self.context.input, right_input)
        keeps_left = options.how != "inner"
        keeps_right = options.how == "full"
        if _estimate_bytes(right.data) <= max(_estimate_bytes(left.data), options.broadcast_bytes):
            probe, build = left, right
            spec = JoinSpec(keys, output_columns, keeps_left, keeps_right, options.na_is_key)
        else:
            probe, build = right, left
            spec = JoinSpec(keys, output_columns, keeps_right, keeps_left, options.na_is_key)
        spec.keeps_pairs = options.how != "anti"
        if _estimate_bytes(build.data) <= min(
            options.broadcast_bytes, self.context.memory_limit // 16
        ):
            joined, counts = yield from self.plan_broadcast_join(build, probe, spec)
        else:
            joined, counts = yield from self.plan_partitioned_join(build, probe, spec)
        return _build_result(joined, counts.row(0, named=True), build.is_right, spec.keeps_pairs)

    @property
    def bucket_bytes(self) -> int:
        """The input that one worker may hold as the build side."""
        context = self.context
        return min(
            BUCKET_BYTES, memory.compute_block_bytes(context.memory_limit, context.worker_count)
        )

    def plan_broadcast_join(
        self, build: JoinSide, probe: JoinSide, spec: JoinSpec
    ) -> Plan[JoinOutput]:
        """Collect the rows of `build`, and send them to every task that scans `probe`."""
        is_csv_only = self.context.is_csv_only
        buckets = yield build.bind_pass(self.partition_side(build.column_mapping, spec.keys, 1))
        build_rows = buckets[0].collect()
        state = yield probe.bind_pass(
            self.probe_broadcast_rows(probe.column_mapping, build_rows, spec, is_csv_only)
        )
        unmatched_rows, build_counts = BuildSide(build_rows, spec).finish_join(
            state["matched_groups"], state["empty_block"].template
        )
        unmatched_output = store_frames(
            encode_output_rows(unmatched_rows, is_csv_only),
            self.context.scratch_directory,
            _LAST_FRAGMENT_ORDER,
        )
        joined = Dataset.merge([state["rows"], unmatched_output])
        return joined, state["counts"].totals().hstack(build_counts)

    def plan_partitioned_join(
        self, build: JoinSide, probe: JoinSide, spec: JoinSpec
    ) -> Plan[JoinOutput]:
        """Partition both sides by key into stored buckets, then join each pair of buckets."""
        context = self.context
        bucket_count = int(_estimate_bytes(build.data) // self.bucket_bytes)
        bucket_count = max(MIN_BUCKETS, min(MAX_BUCKETS, bucket_count))
        build_buckets = yield build.bind_pass(
            self.partition_side(build.column_mapping, spec.keys, bucket_count)
        )
        probe_buckets = yield probe.bind_pass(
            self.partition_side(probe.column_mapping, spec.keys, bucket_count)
        )
        for bucket in build_buckets.values():
            size_bytes = sum(fragment.content.size for fragment in bucket.fragments)
            memory.validate_fit(
                "one partition of the smaller side", size_bytes, context.memory_limit
            )
        tasks = [
            wire.encode([index, build_buckets[index], probe_buckets[index]])
            for index in range(bucket_count)
        ]
        task_blocks = context.store_blocks([pl.DataFrame({"task": [task]}) for task in tasks])
        join_pass = self.join_buckets(
            spec, self.bucket_bytes, context.scratch_directory, context.is_csv_only
        )
        state = yield join_pass.over(task_blocks)
        return state["rows"], state["counts"].totals()

    def finalize_result(self, result: Result) -> Result:
        result = super().finalize_result(result)
        files = [*result.input_files, *self.right_files]
        result.input_files = list({file.uri: file for file in files}.values())
        return result

    def describe_result(self, result: Result, description: Description) -> None:
        if self.reader.publisher:  # Otherwise the source names the files of both sides.
            description.source += f" (joined with {description.input_names[-1]})"

    def open_right_input(self) -> Input:
        """Open `--right` and detect its layout, since the layout options describe the left side."""
        option_values = vars(self.options)
        sheet_name = self.options.right_sheet
        files = self.context.catalog.find_files(self.options.right, sheet_name=sheet_name)
        first_file = next((file for file in files if file.head.strip()), None)
        is_workbook = first_file and first_file.container_format == "workbook"
        format_name = "csv"
        if first_file and not is_workbook:
            format_name = AnyInput.detect_format(first_file, option_values)
        shared_options = {
            name: option_values[name]
            for name in ("encoding", "totals", "na_values")
            if f"--{name.replace('_', '-')}" in FORMATS[format_name].options
        }
        if is_workbook:  # Its sheet is read as UTF-8.
            shared_options |= {"encoding": None}
        shared_options["sheet"] = sheet_name
        return self.context.catalog.open_input(AnyInput, [self.options.right], shared_options)

    def resolve_sides(
        self, left: Input, right: Input
    ) -> tuple[list[str], list[str], JoinSide, JoinSide]:
        """Return the key columns, the result's columns, and the left and right sides.

        Raises UsageError if `--keep` names an unknown column.
        """
        options = self.options
        keys = [left.source.resolve_name(name) for name in options.on]
        right_keys = [right.source.resolve_name(name) for name in options.right_on or options.on]
        left_mapping = {name: name for name in [*left.source.get_default_columns(), *keys]}
        right_mapping = dict(zip(keys, right_keys, strict=True))
        for name in right.source.get_default_columns():
            if name in right_keys or options.how == "anti":
                continue
            output_name = name
            while output_name.lower() in map(str.lower, left_mapping | right_mapping):
                output_name += "_right"
            right_mapping[output_name] = name
        output_columns = list(left_mapping | right_mapping)
        if options.keep:
            output_columns = _resolve_keep_columns(options.keep, output_columns)
        required_columns = {*keys, *output_columns}
        left_mapping, right_mapping = (
            {name: source_name for name, source_name in mapping.items() if name in required_columns}
            for mapping in (left_mapping, right_mapping)
        )
        left_side = JoinSide(left, left_mapping, is_right=False)
        right_side = JoinSide(right, right_mapping, is_right=True)
        return keys, output_columns, left_side, right_side

    @step
    def partition_side(
        self, column_mapping: ColumnMapping, keys: list[str], bucket_count: int
    ) -> Pass:
        """Return a pass that stores a side's rows in `bucket_count` data sets, by key hash."""

        def partition_block(block: pl.DataFrame) -> dict[int, pl.DataFrame]:
            rows = cast_keys_to_string(block, keys)
            return dict(enumerate(partition_rows(rows, keys, bucket_count)))

        return Pass(partition_block, _build_columns(column_mapping))

    @step
    def probe_broadcast_rows(
        self,
        column_mapping: ColumnMapping,
        build_rows: pl.DataFrame,
        spec: JoinSpec,
        is_csv_only: bool,
    ) -> Pass:
        """Return a pass that joins each block of the probe side to `build_rows`."""
        encode_rows = partial(encode_output_rows, is_csv_only=is_csv_only)
        build_side = BuildSide(build_rows, spec)

        def join_block(block: pl.DataFrame) -> dict[str, Any]:
            block = cast_keys_to_string(block, spec.keys)
            joined_frames, matched_groups, probe_counts = build_side.probe_block(block)
            return {
                "rows": map(encode_rows, joined_frames),
                "matched_groups": matched_groups,
                "counts": KeyedSums([], probe_counts),
                "empty_block": block.clear(),
            }

        return Pass(join_block, _build_columns(column_mapping))

    @step
    def join_buckets(
        self, spec: JoinSpec, batch_bytes: int, scratch_directory: str, is_csv_only: bool
    ) -> Pass:
        """Return a pass over one-row blocks, each of which encodes a pair of buckets to join."""
        encode_rows = partial(encode_output_rows, is_csv_only=is_csv_only)

        def join_bucket(block: pl.DataFrame) -> dict[str, Any]:
            bucket_index, build_bucket, probe_bucket = wire.decode(block["task"].item())
            build_side = BuildSide(build_bucket.collect(), spec)
            outputs: list[Dataset] = []
            probe_counts = []
            matched_groups: BitSet | None = None
            for batch in batch_frames(probe_bucket.iter_frames(), batch_bytes):
                joined_frames, batch_groups, batch_counts = build_side.probe_block(batch)
                order = (bucket_index, len(outputs))
                outputs.append(
                    store_frames(map(encode_rows, joined_frames), scratch_directory, order)
                )
                probe_counts.append(batch_counts)
                if matched_groups is None:
                    matched_groups = batch_groups
                else:
                    matched_groups = BitSet.merge([matched_groups, batch_groups])
            assert matched_groups is not None  # There is at least one batch.
            unmatched_rows, build_counts = build_side.finish_join(
                matched_groups, probe_bucket.template
            )
            order = (bucket_index, len(outputs))
            outputs.append(store_frames(encode_rows(unmatched_rows), scratch_directory, order))
            counts = pl.concat(probe_counts).sum().hstack(build_counts)
            return {"rows": Dataset.merge(outputs), "counts": KeyedSums([], counts)}

        return Pass(join_bucket, ["task"])


def _build_result(
    joined: Dataset, counts: dict[str, int], is_build_right: bool, has_pairs: bool
) -> Result:
    """Return the result, given the `counts` of `BuildSide.probe_block` and `finish_join`."""
    if is_build_right:
        roles = {"left": "probe", "right": "build"}
    else:
        roles = {"left": "build", "right": "probe"}
    summary = {"n": joined.height}
    notes = []
    matched_counts = []
    for side, role in roles.items():
        row_count = counts[f"{role}_rows"]
        unmatched_count = counts[f"{role}_unmatched"]
        keyless_count = counts[f"{role}_keyless"]
        summary |= {f"{side}_rows": row_count, f"{side}_unmatched": unmatched_count}
        matched_counts.append(row_count - unmatched_count)
        if unmatched_count:
            detail = f" ({keyless_count:,} with an empty or missing key)" if keyless_count else ""
            notes.append(f"No match for {unmatched_count:,} of {row_count:,} {side} rows{detail}.")
    if not counts["pairs"] and counts["build_rows"] and counts["probe_rows"]:
        notes.append("Keys are compared as written: 7, 07 and 7.0 all differ.")
    if has_pairs and counts["pairs"] > max(matched_counts):
        notes.append("Rows of both sides are repeated, so a sum would count some twice.")
    return Result(summary, notes, joined=joined)


def _estimate_bytes(data: Input) -> float:
    """Return the approximate uncompressed size of `data`."""
    total_bytes = 0.0
    for file in data.files:
        if file.size <= 0 and file.head:
            total_bytes += _UNKNOWN_SIZE_BYTES
        elif file.container_format == "parquet" or not file.has_known_size:
            total_bytes += file.size * COMPRESSION_RATIO
        else:
            total_bytes += file.size
    return total_bytes


def _resolve_keep_columns(requested_names: list[str], column_names: list[str]) -> list[str]:
    """Return `requested_names` in the case of `column_names`. Raises UsageError for others."""
    names_by_lowercase = {name.lower(): name for name in column_names}
    for name in requested_names:
        if name.lower() not in names_by_lowercase:
            raise UsageError(f"--keep {name}: {suggest_name(name, names_by_lowercase.values())}")
    return [names_by_lowercase[name.lower()] for name in requested_names]


def _build_columns(column_mapping: ColumnMapping) -> dict[str, Column]:
    return {name: Column(source_name, "key") for name, source_name in column_mapping.items()}


if __name__ == "__main__":
    Join.run()
