"""Write files so that existing ones are replaced completely or not at all.

Content is written to a temporary directory inside the destination directory, hence on the same file system, and is
renamed to its destination only when it is complete.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


def write_file_atomically(path: Path, content: bytes) -> None:
    """Write `content` to `path`, whose parent must exist. A single rename replaces any existing file."""
    with _create_temporary_directory(path.parent) as temporary_directory:
        staged_path = temporary_directory / path.name
        staged_path.write_bytes(content)
        staged_path.replace(path)


@contextmanager
def stage_directory(
    output_directory: Path, list_obsolete: Callable[[Path], Iterable[str]] = lambda _: ()
) -> Iterator[Path]:
    """Yield an empty directory whose entries move into `output_directory` if the block ends without an exception.

    Entries of the same name are replaced, all or none, and other entries are kept. `output_directory` is created if
    it is missing, and is then removed again if it stays empty. `list_obsolete` takes the staging directory, and
    returns the names of existing entries that are removed in the same step.
    """
    is_new = not output_directory.exists()
    output_directory.mkdir(parents=True, exist_ok=True)
    try:
        with _create_temporary_directory(output_directory) as temporary_directory:
            staging_directory = temporary_directory / "new"
            staging_directory.mkdir()
            backup_directory = temporary_directory / "old"
            backup_directory.mkdir()
            yield staging_directory
            _move_entries(staging_directory, output_directory, backup_directory, list_obsolete(staging_directory))
    finally:
        if is_new and not any(output_directory.iterdir()):
            output_directory.rmdir()


@contextmanager
def _create_temporary_directory(parent: Path) -> Iterator[Path]:
    with TemporaryDirectory(prefix=".unfinished-", dir=parent) as directory:
        yield Path(directory)


def _move_entries(
    staging_directory: Path, output_directory: Path, backup_directory: Path, obsolete_names: Iterable[str]
) -> None:
    """Move each staged entry to `output_directory`, after backing up any existing one. Roll back on an exception."""
    completed_moves: list[tuple[Path, Path]] = []

    def move_entry(source: Path, target: Path) -> None:
        source.replace(target)
        completed_moves.append((source, target))

    try:
        for name in obsolete_names:
            move_entry(output_directory / name, backup_directory / name)
        for staged_path in sorted(staging_directory.iterdir()):
            output_path = output_directory / staged_path.name
            if output_path.exists():
                move_entry(output_path, backup_directory / staged_path.name)
            move_entry(staged_path, output_path)
    except BaseException:
        for source, target in reversed(completed_moves):
            target.replace(source)
        raise
