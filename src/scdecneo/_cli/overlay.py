"""A copy-on-write layer over a file, so that no write by HDF5 can fail."""

import io
from collections.abc import Buffer, Iterator
from typing import BinaryIO

# Large enough that the loop over pages is cheap, and small enough that an update of metadata copies little.
PAGE_BYTES = 2**16


class OverlayFile(io.RawIOBase):
    """Read from `file`, and hold every modified page in memory until `write_pages`.

    libhdf5 can end the process with a segmentation fault after a write fails, as on a full disk. Through this layer
    its writes always succeed, and `write_pages` raises an ordinary `OSError`. Memory grows with the bytes written,
    not with the size of `file`.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._size = file.seek(0, io.SEEK_END)
        # Bytes of `file` from this offset on were truncated, and read as zeros.
        self._valid_size = self._size
        self._position = 0
        self._pages: dict[int, bytearray] = {}

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Set and return the position."""
        origins: dict[int, int] = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Buffer) -> int:
        """Fill `buffer` up to the end of the file, and return the byte count."""
        target = memoryview(buffer).cast("B")
        byte_count = max(0, min(len(target), self._size - self._position))
        for page_index, page_range, buffer_range in self._iter_page_ranges(byte_count):
            target[buffer_range] = self._read_page(page_index)[page_range]
        self._position += byte_count
        return byte_count

    def write(self, buffer: Buffer) -> int:
        """Copy `buffer` into the pages in memory, and return the byte count."""
        source = memoryview(buffer).cast("B")
        for page_index, page_range, buffer_range in self._iter_page_ranges(len(source)):
            self._pages[page_index] = self._read_page(page_index)
            self._pages[page_index][page_range] = source[buffer_range]
            self._size = max(self._size, self._position + buffer_range.stop)
        self._position += len(source)
        return len(source)

    def truncate(self, size: int | None = None) -> int:
        """Cut the file to `size` bytes, or extend it with zeros."""
        self._size = self._position if size is None else size
        self._valid_size = min(self._valid_size, self._size)
        for page_index, page in self._pages.items():
            if (kept_bytes := max(0, self._size - page_index * PAGE_BYTES)) < PAGE_BYTES:
                page[kept_bytes:] = bytes(PAGE_BYTES - kept_bytes)
        return self._size

    def write_pages(self) -> None:
        """Apply all changes to `file`."""
        self._file.truncate(self._valid_size)
        for page_index, page in sorted(self._pages.items()):
            offset = self._file.seek(page_index * PAGE_BYTES)
            self._file.write(page[: max(0, self._size - offset)])
        self._file.truncate(self._size)

    def _read_page(self, page_index: int) -> bytearray:
        if page_index in self._pages:
            return self._pages[page_index]
        offset = self._file.seek(page_index * PAGE_BYTES)
        content = self._file.read(max(0, min(PAGE_BYTES, self._valid_size - offset)))
        return bytearray(content.ljust(PAGE_BYTES, b"\0"))

    def _iter_page_ranges(self, byte_count: int) -> Iterator[tuple[int, slice, slice]]:
        """Split the next `byte_count` bytes by page, into each page's index, its range and the buffer's range."""
        start = 0
        while start < byte_count:
            page_index, offset = divmod(self._position + start, PAGE_BYTES)
            length = min(PAGE_BYTES - offset, byte_count - start)
            yield page_index, slice(offset, offset + length), slice(start, start + length)
            start += length
