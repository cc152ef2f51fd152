"""The record of the tables and figures in an output directory, by which a rerun removes those it does not replace."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

MANIFEST_NAME = ".scdecneo.json"

# For each section of the report, the SHA-256 of each of its files by name.
type Manifest = dict[str, dict[str, str]]


def write_manifest(staging_directory: Path, output_directory: Path, paths: Mapping[str, Iterable[Path]]) -> None:
    """Stage the manifest of `output_directory`, with the sections in `paths` replaced."""
    manifest = _read_manifest(output_directory)
    manifest |= {section: {path.name: _hash_file(path) for path in files} for section, files in paths.items()}
    (staging_directory / MANIFEST_NAME).write_text(json.dumps(manifest, indent=1), encoding="utf-8")


def list_obsolete_files(output_directory: Path, staging_directory: Path) -> list[str]:
    """Return the files that an earlier run wrote for a section that now lacks them, unless they were edited since."""
    current_names = {name for files in _read_manifest(staging_directory).values() for name in files}
    hashes = {name: digest for files in _read_manifest(output_directory).values() for name, digest in files.items()}
    return [
        path.name
        for path in output_directory.iterdir()
        if path.name in hashes.keys() - current_names and path.is_file() and _hash_file(path) == hashes[path.name]
    ]


def _read_manifest(directory: Path) -> Manifest:
    path = directory / MANIFEST_NAME
    try:
        return json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError as error:
        raise ValueError(f"{path} is damaged ({error}). Delete it, or choose another directory as --out.") from error


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
