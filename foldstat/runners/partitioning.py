"""The keys of the shuffle, and the check that all processes of a run hash rows alike."""

import functools
import zlib
from collections.abc import Collection

import polars as pl

from foldstat.core.errors import FoldstatError
from foldstat.engine.scan import PassGroupKey

_HASH_BASE = 31
_HASH_MODULUS = 1 << 32
_SUFFIX_LENGTH = 7  # The fewest digits in base 31 that reach every 32-bit value.


def build_shuffle_key(pass_group: PassGroupKey, bucket: int, bucket_count: int) -> str:
    """Return a shard's key, which includes this process's hash signature.

    Hadoop's HashPartitioner takes `Text.hashCode()` modulo the reducer count. The key's suffix
    makes those hash codes consecutive integers, so buckets go to reducers in round-robin order.
    """
    pass_index, group = pass_group
    prefix = f"{pass_index}.{group}.{bucket}.{compute_hash_signature()}."
    target_hash = (pass_index + group) * bucket_count + bucket
    hash_code = 1
    for byte in prefix.encode() + b"A" * _SUFFIX_LENGTH:
        hash_code = (hash_code * _HASH_BASE + byte) % _HASH_MODULUS
    difference = (target_hash - hash_code) % _HASH_MODULUS
    digits = [difference // _HASH_BASE**power % _HASH_BASE for power in range(_SUFFIX_LENGTH)]
    return prefix + "".join(chr(ord("A") + digit) for digit in reversed(digits))


def parse_hash_signature(shuffle_key: str) -> str:
    return shuffle_key.split(".")[3]


@functools.cache
def compute_hash_signature() -> str:
    """Return a checksum of `hash_rows` on fixed values, which may differ between platforms."""
    rows = pl.DataFrame(
        {
            "text": ["a", "twelve bytes", "long text " * 40, None],
            "integer": [0, -1, 1 << 40, None],
            "float": [0.5, -1e300, 3.0, None],
        }
    )
    frames = [rows, *(column.to_frame() for column in rows)]
    hashes = b"".join(frame.hash_rows(seed=0).to_numpy().tobytes() for frame in frames)
    return f"{zlib.crc32(hashes):08x}"


def validate_hash_signatures(node_signatures: Collection[str], merges_in_launcher: bool) -> None:
    """Raise FoldstatError if partitions of different hash functions would be merged.

    `node_signatures` is a set. With `merges_in_launcher`, the launcher adds its own partitions.
    """
    if len(node_signatures) > 1:
        raise FoldstatError(
            "the nodes hash keys differently, so a group would be split between reducers; "
            "give all nodes one processor architecture and one build of Polars"
        )
    if merges_in_launcher and compute_hash_signature() not in node_signatures:
        raise FoldstatError(
            "the nodes and this machine hash keys differently, so spilled states cannot be merged "
            "with cached ones; run without --state-dir (in a batch, without `state`)"
        )
