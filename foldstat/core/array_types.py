"""Names for the kernels' typed memory views and C arrays. mypy reads them from the stub.

Cython's native spellings, such as `double[::1]` and `double[8]`, are not valid types for mypy.
"""

import cython
from cython.cimports.libc.stdint import int32_t, int64_t, uint8_t, uint32_t, uint64_t

Addresses = cython.typedef(cython.size_t[::1])
Bytes = cython.typedef(uint8_t[::1])
ByteMatrix = cython.typedef(uint8_t[:, ::1])
Doubles = cython.typedef(cython.double[::1])
DoubleMatrix = cython.typedef(cython.double[:, ::1])
Int32s = cython.typedef(int32_t[::1])
Int64s = cython.typedef(int64_t[::1])
Int64Matrix = cython.typedef(int64_t[:, ::1])
UInt32s = cython.typedef(uint32_t[::1])
UInt64s = cython.typedef(uint64_t[::1])

ConstBytes = cython.typedef(cython.const[uint8_t][::1])
ConstDoubles = cython.typedef(cython.const[cython.double][::1])
ConstDoubleMatrix = cython.typedef(cython.const[cython.double][:, ::1])
ConstInt32s = cython.typedef(cython.const[int32_t][::1])
ConstInt64s = cython.typedef(cython.const[int64_t][::1])
ConstUInt64s = cython.typedef(cython.const[uint64_t][::1])

# Read-only, and with an arbitrary stride.
StridedDoubles = cython.typedef(cython.const[cython.double][:])
StridedDoubleMatrix = cython.typedef(cython.const[cython.double][:, :])
StridedInt64s = cython.typedef(cython.const[int64_t][:])

# C arrays of a fixed length, as in `declare(ByteArray[64])`.
ByteArray = cython.typedef(uint8_t)
DoubleArray = cython.typedef(cython.double)
Int32Array = cython.typedef(int32_t)
SizeArray = cython.typedef(cython.Py_ssize_t)
UInt32Array = cython.typedef(uint32_t)
UInt64Array = cython.typedef(uint64_t)
