"""The options that several commands share. Each constant is a decorator that adds one or more of them.

An option's name is that of the Python argument. A default in parentheses in its help is applied by the Python API.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

type Decorator = Callable[[Any], Any]


def _combine_decorators(*decorators: Decorator) -> Decorator:
    """Return a decorator that is equivalent to stacking `decorators` in this order."""

    def apply_decorators(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply_decorators


def create_output_option(**attributes: Any) -> Decorator:
    """Return the option ``--out``, with further `attributes` of `click.Option`."""
    path_type = click.Path(file_okay=False, path_type=Path)
    return click.option("--out", "output_directory", type=path_type, help="Directory for the results.", **attributes)


COMMON = _combine_decorators(
    click.argument("input_path", metavar="FILE", type=click.Path(exists=True, path_type=Path)),
    create_output_option(required=True),
    click.option(
        "--groupby", multiple=True, help="Column of cell types. For one modality of a MuData, write MODALITY=VALUE."
    ),
    click.option("--sample-key", multiple=True, help="Column of samples; repeat for several, or False for one sample."),
    click.option("--donor-key", multiple=True, help="Column of donors; repeat for several, or False for one donor."),
    click.option("--layer", multiple=True, help="Layer to read."),
    click.option("--use-raw/--no-use-raw", default=None, help="Whether to read .raw."),
    click.option("--gene-symbols", multiple=True, help="Column of .var with gene names."),
    click.option("--rng", type=click.IntRange(0), help="Seed (0)."),
    click.option("--n-jobs", type=int, help="Threads (every core)."),
)
COMBERON_ANALYSIS = _combine_decorators(
    click.option("--species", multiple=True, help="Species (detected)."),
    click.option("--network", help="biogrid_string, pcnet, None, or a file of edges."),
    click.option("--extra-measures", multiple=True, help="A built-in measure or a column of .var; repeat for several."),
    click.option("--covariates", multiple=True, help="Column of .obs to adjust for; repeat for several."),
    click.option("--n-bootstrap", type=int, help="Resamples (100)."),
    click.option("--method", multiple=True, metavar="NAME=VALUE", help="A setting of Method, such as metric=spearman."),
    click.option("--scheduler", help="Address of a running Dask scheduler."),
)
TARGET_CELLS_AND_GENES = _combine_decorators(
    click.option(
        "--group",
        multiple=True,
        help="Label of the target cells, or each (endothelial, or else each); repeat for several.",
    ),
    click.option("--genes", help="receptors, decneo_receptors, ligands, or a file of genes."),
)
LIGAND_RECEPTOR_PAIRS = _combine_decorators(
    click.option("--pairs", help="ramilowski2015, connectomedb2020, or a file of pairs."),
    click.option("--maps/--no-maps", default=None, help="Whether to add comberons and maps to the single pairs."),
)
SPATIAL = _combine_decorators(
    click.option("--spatial-key", help="Entry of .obsm with the cells' coordinates, such as spatial."),
    click.option("--radius", type=float, help="Distance within which cells touch (from their density)."),
)
SECTION_KEY = click.option(
    "--section-key", multiple=True, help="On slides, column of sections with their own coordinates; repeat for several."
)
MODALITY = click.option("--modality", multiple=True, help="Modality of a MuData (RNA); repeat for several species.")
KEY_ADDED = click.option("--key-added", help="Key of the result in the annotated file.")
PAIRED_BY = click.option(
    "--paired-by", help="Column of donors, to use only complete pairs; or False for unpaired tests."
)
