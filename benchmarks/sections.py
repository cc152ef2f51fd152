"""The command line that the benchmark scripts share."""

import argparse
import subprocess
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path

import anndata
import matplotlib
import scanpy as sc

import scdecneo as sd

DEFAULT_DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"


@dataclass(frozen=True)
class BenchmarkOptions:
    """The command-line options, which are the only argument of a section's function."""

    data_directory: Path
    peer_python: str | None
    run_count: int
    scratch_directory: Path | None

    def read_dataset(self, name):
        """Read `{name}.h5ad` from `data_directory`. Its sparse matrices are `csr_matrix`, not `csr_array`."""
        return anndata.read_h5ad(self.data_directory / f"{name}.h5ad")

    def format_arguments(self):
        """Return the command-line arguments that reproduce these options."""
        values = {
            "--data": self.data_directory,
            "--peers": self.peer_python,
            "--runs": self.run_count,
            "--scratch": self.scratch_directory,
        }
        return [f"{flag}={value}" for flag, value in values.items() if value is not None]


def parse_arguments(description, section_names):
    """Return the names of the requested sections and the `BenchmarkOptions`."""
    choices = ", ".join(section_names)
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sections", nargs="*", help=f"any of {choices}; all by default")
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA_DIRECTORY, help="the directory of the data sets")
    parser.add_argument("--peers", help="the Python interpreter of an environment with the tools to compare with")
    parser.add_argument("--runs", type=int, default=20, help="the number of runs of each simulation")
    parser.add_argument("--scratch", type=Path, help="a directory in which to cache the simulated atlases")
    arguments = parser.parse_args()
    if unknown_names := sorted(set(arguments.sections).difference(section_names)):
        parser.error(f"unknown section {', '.join(unknown_names)}; choose from {choices}")
    if not arguments.data.is_dir():
        parser.error(f"--data={arguments.data} is not a directory; pass the directory of the data sets")
    options = BenchmarkOptions(arguments.data, arguments.peers, arguments.runs, arguments.scratch)
    return arguments.sections or section_names, options


def run_sections(description, function_by_section):
    """Run each requested section in a separate process, so that no section affects the peak memory of another."""
    section_names, options = parse_arguments(description, list(function_by_section))
    if len(section_names) > 1:
        for name in section_names:
            subprocess.run([sys.executable, sys.argv[0], name, *options.format_arguments()], check=True)
        return
    matplotlib.use("agg")
    warnings.simplefilter("ignore")
    sc.settings.verbosity = 0
    sd.settings.progress = False
    print(f"\n## {section_names[0]}\n", flush=True)
    function_by_section[section_names[0]](options)
