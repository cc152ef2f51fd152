"""The file object that buffers HDF5's writes, so that a full disk raises outside HDF5."""

import io

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from scdecneo._cli.overlay import PAGE_BYTES, OverlayFile

OFFSETS = st.integers(0, 3 * PAGE_BYTES) | st.sampled_from([PAGE_BYTES - 1, PAGE_BYTES, 2 * PAGE_BYTES])


@given(OFFSETS, st.lists(st.tuples(st.sampled_from(["read", "write", "truncate"]), OFFSETS, OFFSETS), max_size=12))
def test_an_overlay_equals_a_byte_array_and_defers_its_writes(tmp_path_factory, initial_size, operations):
    rng = np.random.default_rng(0)
    original = rng.bytes(initial_size)
    expected = bytearray(original)
    path = tmp_path_factory.mktemp("overlay") / "file"
    path.write_bytes(original)
    with path.open("r+b") as file:
        overlay = OverlayFile(file)
        for operation, offset, length in operations:
            overlay.seek(offset)
            if operation == "read":
                assert overlay.read(length) == expected[offset : offset + length]
            elif operation == "truncate":
                overlay.truncate(offset)
                expected = expected[:offset].ljust(offset, b"\0")
            elif content := rng.bytes(length):
                overlay.write(content)
                expected = expected.ljust(offset, b"\0")
                expected[offset : offset + length] = content
            assert overlay.seek(0, io.SEEK_END) == len(expected)
        assert path.read_bytes() == original
        overlay.write_pages()
    assert path.read_bytes() == expected
