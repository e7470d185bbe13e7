"""The default runner: one thread per core, since Polars, numpy and isal release the GIL."""

from collections.abc import Sequence

from foldstat.core import memory
from foldstat.engine.finish import finalize_partial
from foldstat.engine.partial import PartialAggregate
from foldstat.engine.runner import Runner
from foldstat.engine.scan import PassGroupKey, Scan
from foldstat.engine.task_spec import TaskPass
from foldstat.mappers.splits import Split, estimate_uncompressed_bytes
from foldstat.storage.streams import ProgressCallback

_MIN_SPLIT_BYTES = 4 << 20


class EmbeddedRunner(Runner):
    reads_pipes = True

    def choose_split_bytes(self, total_bytes: int, block_bytes: int) -> int:
        if self.block_bytes:
            return self.block_bytes
        block_bytes = min(
            block_bytes, memory.compute_block_bytes(self.memory_limit, self.worker_count)
        )
        # Split a medium-sized file too, so that it uses several cores. The boundaries do not depend
        # on the core count, so that floating-point sums are identical on every machine.
        return min(block_bytes, max(_MIN_SPLIT_BYTES, -(-total_bytes // 16)))

    def run_passes(
        self,
        passes: Sequence[TaskPass],
        splits: Sequence[Split],
        finish: bool,
        progress: ProgressCallback,
    ) -> dict[PassGroupKey, list[PartialAggregate]]:
        policy = self.create_spill_policy(estimate_uncompressed_bytes(splits))
        scan = Scan(passes, policy.scratch, self.worker_count, progress, self.block_bytes, policy)
        partials = scan.fold_splits(splits)
        for (pass_index, _), partial in partials.items():
            if finish and len(partial.splits) == len(splits):
                finalize_partial(passes[pass_index], partial, policy, self.worker_count)
        return {pass_group: [partial] for pass_group, partial in partials.items()}
