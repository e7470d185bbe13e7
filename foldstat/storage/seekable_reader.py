"""The base of the raw streams that track their own position."""

import io


class SeekableReader(io.RawIOBase):
    """A stream of `size` bytes. A subclass's `readinto` reads at `_position`, and advances it."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        target = offset + (0, self._position, self._size)[whence]
        if target < 0:
            raise OSError("a seek before the start of the file")
        if target != self._position:
            self._reset_position(target)
        return target

    def _reset_position(self, position: int) -> None:
        """Move to `position`. A subclass extends this to discard what it has read ahead."""
        self._position = position
