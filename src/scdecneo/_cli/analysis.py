"""The steps before and after every command's analysis: open the input, convert the options, and write the outputs."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import click

from .arguments import convert_options


class Analysis(NamedTuple):
    """The AnnData or MuData to analyze, and the keyword arguments for the functions in `tl`."""

    data: Any
    arguments: dict[str, Any]


@contextmanager
def open_analysis(
    input_path: Path, output_directory: Path, option_values: Mapping[str, Any], reference_path: Path | None = None
) -> Iterator[Analysis]:
    """Yield the analysis. If the block succeeds, write all results to `output_directory` and print the findings."""
    from .inputs import open_data
    from .outputs import REPORT_NAME, stage_outputs, write_annotated_copy, write_results

    input_paths = [input_path, *_find_file_options(option_values)]
    if reference_path is not None:
        input_paths.append(reference_path)
    option_values = dict(option_values)
    scheduler_address = option_values.pop("scheduler", None)
    with (
        open_data(input_path) as stored,
        stage_outputs(output_directory, input_paths, stored.output_name) as staging_directory,
        _connect_client(scheduler_address) as client,
    ):
        modalities = list(getattr(stored.data, "mod", ()))
        yield Analysis(stored.data, convert_options(option_values | {"client": client}, modalities))
        findings = write_results(stored.data, staging_directory, output_directory)
        write_annotated_copy(stored, staging_directory / stored.output_name)
    click.echo(f"{findings}\n\nReport: {output_directory / REPORT_NAME}")


def _find_file_options(option_values: Mapping[str, Any]) -> list[Path]:
    """Return the existing files that options such as ``--genes`` name."""
    return [Path(value) for value in option_values.values() if isinstance(value, str) and Path(value).is_file()]


def _connect_client(scheduler_address: str | None) -> AbstractContextManager[Any]:
    """Return a context manager that yields a Dask client, or None without a `scheduler_address`."""
    if scheduler_address is None:
        return nullcontext()
    from distributed import Client

    return Client(scheduler_address)
