"""The commands. Each calls functions of the public API, and its docstring is its help text."""

import sys
from pathlib import Path
from typing import Any, Literal

import click

import scdecneo as sd

from . import options
from .analysis import open_analysis
from .argument_formatting import OptionFormattingCommand


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(sd.__version__, prog_name="scdecneo")
def cli() -> None:
    """Find receptor combinations and neighbour-dependent genes in single-cell data.

    FILE is an h5ad or h5mu file or a zarr store. It is never changed: tables, figures, a report and an annotated copy
    go to the directory given by --out.
    """
    if not sys.stderr.isatty():
        sd.settings.progress = False


cli.command_class = OptionFormattingCommand


@cli.command("comberons")
@options.COMMON
@options.COMBERON_ANALYSIS
@options.SECTION_KEY
@options.MODALITY
@options.KEY_ADDED
@options.TARGET_CELLS_AND_GENES
@click.option(
    "--reference",
    "reference_path",
    type=click.Path(exists=True, path_type=Path),
    help="An analysed file of another species.",
)
def run_comberons(input_path: Path, output_directory: Path, reference_path: Path | None, **option_values: Any) -> None:
    """Find the comberons of one cell type, or of each."""
    from .inputs import read_results

    with open_analysis(input_path, output_directory, option_values, reference_path) as (data, arguments):
        reference = None if reference_path is None else read_results(reference_path)
        sd.tl.comberons(data, reference=reference, **arguments)


@cli.command("communication")
@options.COMMON
@options.COMBERON_ANALYSIS
@options.SECTION_KEY
@options.MODALITY
@options.KEY_ADDED
@click.option("--sender", multiple=True, help="Label of a sender (every type); repeat for several.")
@click.option("--receiver", multiple=True, help="Label of a receiver (every type); repeat for several.")
@options.LIGAND_RECEPTOR_PAIRS
@options.SPATIAL
@click.option("--ligands", help="A file of ligands.")
@click.option("--receptors", help="A file of receptors.")
def run_communication(input_path: Path, output_directory: Path, **option_values: Any) -> None:
    """Find which cell types signal to which."""
    with open_analysis(input_path, output_directory, option_values) as (data, arguments):
        sd.tl.communication(data, **arguments)


@cli.command("compare-groups")
@options.COMMON
@options.COMBERON_ANALYSIS
@options.SECTION_KEY
@options.KEY_ADDED
@options.PAIRED_BY
@click.option(
    "--by", multiple=True, required=True, help="Column of conditions or tissues; repeat for tissue and study."
)
@options.TARGET_CELLS_AND_GENES
def run_compare_groups(input_path: Path, output_directory: Path, **option_values: Any) -> None:
    """Find what a treatment, tissue or study changes."""
    with open_analysis(input_path, output_directory, option_values) as (data, arguments):
        sd.tl.compare_groups(data, **arguments)


@cli.command("target-combinations")
@options.COMMON
@options.SECTION_KEY
@options.MODALITY
@options.KEY_ADDED
@click.option("--group", multiple=True, help="Label of the target cells (endothelial); repeat for several.")
@click.option("--size", type=int, help="Genes in a combination, 2 or 3 (2).")
@click.option("--gate", type=click.Choice(["and", "or"]), help="Whether a cell needs all of the genes or any (and).")
@click.option("--by", help="Column of conditions.")
@click.option("--condition", help="With --by: the condition to aim at.")
@click.option("--genes", help="A file of candidate genes (the surface receptors).")
@click.option("--drugs", help="A file with the columns gene and drug (gtopdb).")
@click.option("--species", multiple=True, help="Species (detected).")
def run_target_combinations(input_path: Path, output_directory: Path, **option_values: Any) -> None:
    """Rank pairs or triples of surface receptors as targets for one cell type."""
    with open_analysis(input_path, output_directory, option_values) as (data, arguments):
        sd.tl.target_combinations(data, **arguments)


@cli.command("tissue")
@options.COMMON
@options.COMBERON_ANALYSIS
@options.SECTION_KEY
@options.LIGAND_RECEPTOR_PAIRS
@options.PAIRED_BY
@click.option("--by", multiple=True, help="Column of conditions to compare.")
def run_tissue(input_path: Path, output_directory: Path, by: tuple[str, ...], **option_values: Any) -> None:
    """Run comberons, communication and, with --by, compare-groups on every cell type."""
    with open_analysis(input_path, output_directory, option_values) as (data, arguments):
        paired_by = arguments.pop("paired_by", None)
        communication_arguments = {name: arguments.pop(name) for name in ("pairs", "maps") if name in arguments}
        if by:
            sd.tl.compare_groups(data, by, paired_by=paired_by, group="each", **arguments)
        sd.tl.communication(data, **communication_arguments, **arguments)
        sd.tl.comberons(data, group="each", **arguments)


@cli.command("doublets")
@options.COMMON
@click.option("--partners", nargs=2, required=True, help="Labels of the two cell types.")
@click.option("--doublets", help="Label of the doublets (doublet), or a column that marks them.")
@click.option(
    "--method", type=click.Choice(["network", "likelihood"]), default="network", help="The likelihood needs no torch."
)
def run_doublets(
    input_path: Path, output_directory: Path, method: Literal["network", "likelihood"], **option_values: Any
) -> None:
    """Decompose attached pairs and find neighbour-dependent genes."""
    with open_analysis(input_path, output_directory, option_values) as (data, arguments):
        design_arguments = {name: arguments.pop(name, None) for name in ("sample_key", "donor_key")}
        sd.tl.deep_doublet(data, method=method, **arguments)
        sd.tl.neighbor_genes(data, n_jobs=arguments.get("n_jobs"), **design_arguments)


@cli.command("neighbor-genes")
@options.COMMON
@options.SPATIAL
@options.SECTION_KEY
@options.PAIRED_BY
@click.option("--partners", nargs=2, help="Labels of one pair of cell types (every pair).")
@click.option("--doublets", help="Without --spatial-key: label of the doublets (doublet), or a column that marks them.")
@click.option("--by", help="Column of conditions to compare.")
def run_neighbor_genes(input_path: Path, output_directory: Path, **option_values: Any) -> None:
    """Find neighbour-dependent genes in every pair of cell types, on slides or in multiplets."""
    with open_analysis(input_path, output_directory, option_values) as (data, arguments):
        # With an option for slides alone, `neighbor_genes` raises at once.
        if arguments.keys().isdisjoint(("spatial_key", "radius", "section_key")):
            sd.tl.doublet_pairs(data, **{name: value for name, value in arguments.items() if name != "partners"})
            arguments["key"] = "doublet_pairs"
            # `neighbor_genes` reads the multiplets and their types from that result, so it needs none of these.
            for name in ("groupby", "doublets", "rng"):
                arguments.pop(name, None)
        sd.tl.neighbor_genes(data, **arguments)


@cli.command("demo")
@options.create_output_option(default="scdecneo-demo")
def run_demo(output_directory: Path) -> None:
    """Find the endothelial comberon of the bundled mouse pancreas."""
    from .outputs import REPORT_NAME, stage_outputs, write_results

    with stage_outputs(output_directory, [], REPORT_NAME) as staging_directory:
        adata = sd.datasets.pancreas()
        sd.tl.comberons(adata)
        findings = write_results(adata, staging_directory, output_directory)
    members = sd.get.comberons(adata).query("member").sort_values("frequency", ascending=False)
    columns = ["symbol", "frequency", "fraction", "coexpression", "specificity"]
    click.echo(members[columns].to_string(float_format="%.2f"))
    click.echo(f"\n{findings}\n")
    click.echo(f"Figure: {output_directory / 'comberons_dendrogram.png'}")
    click.echo(f"Report: {output_directory / REPORT_NAME}")
