"""Samples of record IDs, which show whether two files hold the same records."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from foldstat.reducers.state import State

SAMPLE_SIZE = 4096
_MULTIPLIER = 0x9E3779B97F4A7C15  # It is odd, so distinct IDs have distinct hashes.


class IdSamples(State):
    """The SAMPLE_SIZE lowest hashes of each file's IDs (a bottom-k sketch).

    Files that share n records, of which the larger has m, go unnoticed with a probability of about
    exp(-n * SAMPLE_SIZE / m).

    >>> first, second = (IdSamples.from_ids(np.array(ids)) for ids in ([1, 2], [2, 3]))
    >>> IdSamples.merge([first.rename({0: "a"}), second.rename({0: "b"})]).find_shared_id()
    ('a', 'b', 2)
    """

    # Each file's name, or while a scan runs the index of a split, with its sorted hashes.
    samples: list[tuple[int | str, NDArray[np.uint64]]] = field(default_factory=list)

    @classmethod
    def from_ids(cls, ids: NDArray[np.int64]) -> Self:
        """Return the sample of one block, whose file is 0 until `rename` is called."""
        hashes = ids.view(np.uint64) * np.uint64(_MULTIPLIER)
        if len(hashes) > 2 * SAMPLE_SIZE:  # A threshold is much quicker than a partial sort.
            threshold = np.uint64(2**64 // len(hashes) * SAMPLE_SIZE * 5 // 4)
            if len(low_hashes := _select_lowest([hashes[hashes < threshold]])) == SAMPLE_SIZE:
                hashes = low_hashes
        return cls([(0, _select_lowest([hashes]))])

    @classmethod
    def merge(cls, states: Sequence[Self]) -> Self:
        samples_by_file: dict[int | str, list[NDArray[np.uint64]]] = {}
        for state in states:
            for file, hashes in state.samples:
                samples_by_file.setdefault(file, []).append(hashes)
        return cls(
            [
                (file, _select_lowest(samples_by_file[file]))
                for file in sorted(samples_by_file, key=str)
            ]
        )

    def rename(self, new_names: Mapping[Any, int | str]) -> Self:
        return type(self)([(new_names.get(file, file), hashes) for file, hashes in self.samples])

    def find_shared_id(self) -> tuple[int | str, int | str, int] | None:
        """Return two files and an ID that both have, if the samples show one."""
        samples = self.merge([self]).samples
        if len(samples) < 2:
            return None
        hashes = np.sort(np.concatenate([hashes for _, hashes in samples]))
        if not len(shared := hashes[1:][hashes[1:] == hashes[:-1]]):
            return None
        first, second, *_ = (file for file, sample in samples if shared[0] in sample)
        return first, second, int(shared[0]) * pow(_MULTIPLIER, -1, 2**64) % 2**64


def _select_lowest(samples: Sequence[NDArray[np.uint64]]) -> NDArray[np.uint64]:
    hashes = np.sort(np.concatenate(samples))
    is_first = np.append(True, hashes[1:] != hashes[:-1])[: len(hashes)]
    return hashes[is_first][:SAMPLE_SIZE]
