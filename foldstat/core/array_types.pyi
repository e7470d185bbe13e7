import numpy as np
from cython import pointer
from numpy.typing import NDArray

type Addresses = NDArray[np.uintp]
type Bytes = NDArray[np.uint8]
type ByteMatrix = NDArray[np.uint8]
type Doubles = NDArray[np.float64]
type DoubleMatrix = NDArray[np.float64]
type Int32s = NDArray[np.int32]
type Int64s = NDArray[np.int64]
type Int64Matrix = NDArray[np.int64]
type UInt32s = NDArray[np.uint32]
type UInt64s = NDArray[np.uint64]
type ConstBytes = NDArray[np.uint8]
type ConstDoubles = NDArray[np.float64]
type ConstDoubleMatrix = NDArray[np.float64]
type ConstInt32s = NDArray[np.int32]
type ConstInt64s = NDArray[np.int64]
type ConstUInt64s = NDArray[np.uint64]
type StridedDoubles = NDArray[np.float64]
type StridedDoubleMatrix = NDArray[np.float64]
type StridedInt64s = NDArray[np.int64]

class _ArrayType[T]:
    def __getitem__(self, length: int) -> type[pointer[T]]: ...

ByteArray: _ArrayType[int]
DoubleArray: _ArrayType[float]
Int32Array: _ArrayType[int]
SizeArray: _ArrayType[int]
UInt32Array: _ArrayType[int]
UInt64Array: _ArrayType[int]
