"""The buckets of the transaction types in the FEC's individual contributions."""

import functools

import numpy as np
import polars as pl
from numpy.typing import NDArray

from foldstat.core.key_index import KeyIndex

GIFT, REFUND, SELF_FUNDING, CONDUIT, OTHER = range(5)
BUCKET_LABELS = ["gift", "refund", "candidate", "conduit", "other"]
_TYPES_BY_BUCKET = {
    GIFT: "10 11 15 15E 30 31 32 30E 31E 32E 30T 31T 32T",
    REFUND: "20Y 21Y 22Y 40Y 41Y 42Y 40T 41T 42T",
    SELF_FUNDING: "15C",
    CONDUIT: "24T 24I 15I 15T",
}
BUCKET_BY_TYPE = {
    code: bucket for bucket, codes in _TYPES_BY_BUCKET.items() for code in codes.split()
}
_BUCKET_BY_INDEX = np.array([*BUCKET_BY_TYPE.values(), OTHER], np.uint8)


def classify_types(types: pl.Series) -> NDArray[np.uint8]:
    # An unknown type has index -1, which selects OTHER.
    return _BUCKET_BY_INDEX.take(_index_types().lookup_keys(types.to_frame("type")))


@functools.cache
def _index_types() -> KeyIndex:
    index = KeyIndex({"type": pl.String()})
    index.insert_keys(pl.DataFrame({"type": list(BUCKET_BY_TYPE)}))
    return index
