"""Read rows of text from delimited, gzipped or Excel files, and write files atomically."""

import csv
import gzip
import io
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from os import PathLike
from pathlib import Path

import charset_normalizer
import pandas as pd

from .._parallel.memory import require_memory

type FilePath = str | PathLike[str]

MAX_BYTES = 1_000_000_000
# Titles and the header are searched for in this many rows at the start of a file.
MAX_HEADER_ROWS = 50


def _read_bytes(path: Path) -> bytes:
    open_file = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with open_file(path, "rb") as file:
            # Seeking gives the decompressed size without keeping the text in memory.
            size = file.seek(MAX_BYTES + 1) if isinstance(file, gzip.GzipFile) else path.stat().st_size
            if size > MAX_BYTES:
                raise ValueError(f"{path} holds over {MAX_BYTES / 1e9:.0f} GB, the limit. Keep only the rows you need.")
            require_memory(8 * size, f"Reading {path}", "Keep only the rows and columns that you need.")
            file.seek(0)
            return file.read()
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path} is cut off or damaged ({error}). Download or save it again.") from error


def _detect_separator(lines: list[str]) -> str:
    """Return the separator that splits at least half of `lines`.

    A tab has priority and a space is the fallback. Of ";", "," and "|", the one with the most rows of equal width wins.
    """
    width_counts = {}
    for separator in "\t;,| ":
        width_counts[separator] = Counter(len(row) for row in csv.reader(lines, delimiter=separator) if len(row) > 1)
    candidates = [separator for separator, counts in width_counts.items() if 2 * counts.total() >= max(len(lines), 1)]
    if not candidates or "\t" in candidates:
        return "\t"
    punctuation = [separator for separator in candidates if separator != " "]
    return max(punctuation, key=lambda separator: max(width_counts[separator].values()), default=" ")


def read_text_rows(path: FilePath) -> tuple[Iterator[list[str]], str]:
    """Return the nonempty rows, with stripped fields and no trailing empty ones, and the separator ("" for Excel)."""
    path = Path(path).expanduser()
    content = _read_bytes(path)
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        try:
            sheet = pd.read_excel(io.BytesIO(content), header=None, dtype=str, na_filter=False, engine="openpyxl")
        except (zipfile.BadZipFile, KeyError) as error:
            raise ValueError(f"{path} is damaged or not an Excel workbook. Save it again, as .xlsx or CSV.") from error
        return _strip_rows(sheet.to_numpy(), path), ""

    text = charset_normalizer.from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if text is None or "\0" in str(text):
        raise ValueError(f"{path} is not a text table. Save it as CSV or .xlsx.")
    lines = io.StringIO(str(text), newline=None)
    data_lines = (line for line in lines if line.strip(" \t\n,;") and not line.startswith("#"))
    separator = _detect_separator(list(islice(data_lines, MAX_HEADER_ROWS)))
    lines.seek(0)
    return _strip_rows(csv.reader(lines, delimiter=separator, skipinitialspace=True), path), separator


def _strip_rows(rows: Iterable[Iterable[str]], path: Path) -> Iterator[list[str]]:
    try:
        for row in rows:
            fields = [field.strip() for field in row]
            while fields and not fields[-1]:
                fields.pop()
            if fields:
                yield fields
    except csv.Error as error:
        raise ValueError(f"{path} can't be read as a table ({error}). Look for a quote that is not closed.") from error
