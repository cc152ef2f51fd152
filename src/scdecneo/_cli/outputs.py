"""Write the command line's outputs: tables, figures, the report, and an annotated copy of the input."""

import re
import shutil
import stat
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import matplotlib
import zarr
from anndata import AnnData
from mudata import MuData

from .._io.atomic import stage_directory
from .._report.page import render_page
from .._report.section import collect_sections, flatten_table
from .inputs import StoredData
from .manifest import list_obsolete_files, write_manifest
from .overlay import OverlayFile

REPORT_NAME = "report.html"
# A spreadsheet evaluates a cell that starts with one of these as a formula.
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


@contextmanager
def stage_outputs(output_directory: Path, input_paths: Sequence[Path], annotated_name: str) -> Iterator[Path]:
    """Apply `stage_directory`, and raise if an output would change one of `input_paths`.

    The output `annotated_name` is checked before the block. The other names are known only after it.
    """
    _require_disjoint_paths(input_paths, [output_directory / annotated_name])
    with stage_directory(output_directory, partial(list_obsolete_files, output_directory)) as staging_directory:
        yield staging_directory
        _require_disjoint_paths(input_paths, [output_directory / path.name for path in staging_directory.iterdir()])


def write_results(data: AnnData | MuData, directory: Path, output_directory: Path) -> str:
    """Write the tables, figures and report for `output_directory` to the staging `directory`. Return the findings."""
    matplotlib.use("agg")
    sections = collect_sections(data)
    # In lower case, because some file systems ignore case.
    paths: dict[str, list[Path]] = {}
    for section in sections:
        prefix = re.sub(r"[^\w-]", "_", section.name)
        while prefix.lower() in paths:
            prefix += "_"
        section_paths = paths[prefix.lower()] = []
        for name, table in section.tables.items():
            escaped_table = flatten_table(table).map(_escape_formula).rename(columns=_escape_formula)
            section_paths.append(directory / f"{prefix}_{name}.csv")
            escaped_table.to_csv(section_paths[-1], index=False)
        for name, image in section.figures.items():
            section_paths.append(directory / f"{prefix}_{name}.png")
            section_paths[-1].write_bytes(image)
    write_manifest(directory, output_directory, paths)
    (directory / REPORT_NAME).write_text(render_page(sections), encoding="utf-8")
    return "\n".join(section.text.finding for section in sections)


def write_annotated_copy(stored: StoredData, output_path: Path) -> None:
    """Copy the input to `output_path`, and write into the copy what the analysis added."""
    if stored.path.is_dir():
        shutil.copytree(stored.path, output_path, copy_function=shutil.copyfile)
        _annotate_zarr(stored, output_path)
    else:
        shutil.copyfile(stored.path, output_path)
        # Signal handlers run on the main thread, so on another thread they cannot raise inside a callback from HDF5.
        with ThreadPoolExecutor(1) as executor:
            executor.submit(_annotate_hdf5, stored, output_path).result()


def _require_disjoint_paths(input_paths: Sequence[Path], output_paths: Sequence[Path]) -> None:
    for input_path in map(Path.resolve, input_paths):
        for output_path in map(Path.resolve, output_paths):
            if output_path.is_relative_to(input_path) or input_path.is_relative_to(output_path):
                raise ValueError(
                    f"Writing {output_path} would change the input {input_path}. Choose another directory as --out."
                )


def _escape_formula(value: Any) -> Any:
    """Prefix an apostrophe to a string that a spreadsheet would evaluate."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_PREFIXES) else value


def _annotate_hdf5(stored: StoredData, path: Path) -> None:
    with path.open("r+b") as file:
        overlay = OverlayFile(file)
        with h5py.File(overlay, "r+") as root:
            stored.add_results(root)
        overlay.write_pages()


def _annotate_zarr(stored: StoredData, path: Path) -> None:
    # `copytree` keeps the permissions of directories, and the input may be read-only.
    for directory in (path, *filter(Path.is_dir, path.rglob("*"))):
        directory.chmod(directory.stat().st_mode | stat.S_IWUSR)
    stored.add_results(zarr.open_group(path, mode="r+", use_consolidated=False))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")
        zarr.consolidate_metadata(path)
