"""Time every public `tl`, `get` and `pl` function on a small and a large input."""

import io
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import anndata
import matplotlib.pyplot as plt
import numpy as np
from anndata import AnnData
from measure import measure_call

import scdecneo as sd


@dataclass(frozen=True, kw_only=True)
class FunctionInputs:
    """The data and arguments for each group of public functions."""

    comberon_adata: AnnData
    other_species_adata: AnnData
    condition_adata: AnnData
    condition_arguments: dict
    communication_adata: AnnData
    communication_arguments: dict
    doublet_adata: AnnData
    doublet_partners: list[str]
    slide_adata: AnnData


def load_small_inputs():
    pancreas = sd.datasets.pancreas()
    return FunctionInputs(
        comberon_adata=pancreas,
        other_species_adata=sd.datasets.lung(),
        condition_adata=pancreas,
        condition_arguments={"by": "sample"},
        communication_adata=pancreas,
        communication_arguments={"sender": [["quiescent_stellate", "activated_stellate"]], "receiver": "endothelial"},
        doublet_adata=sd.datasets.paired_cells(),
        doublet_partners=["beta", "endothelial"],
        slide_adata=sd.datasets.slide(),
    )


def load_large_inputs(read_dataset):
    liver = read_dataset("mouse_liver_singlets")
    partners = liver.obs["cell_type"].value_counts().index.tolist()
    held_out_mask = np.random.default_rng(0).random(liver.n_obs) < 0.3
    doublets = sd.pp.simulate_doublets(liver[held_out_mask].copy(), "cell_type", partners, n_doublets=2000)
    doublets.obs["cell_type"] = "doublet"
    doublet_adata = anndata.concat([liver[~held_out_mask], doublets], join="inner")
    doublet_adata.obs = doublet_adata.obs[["cell_type"]]
    doublet_adata.obsm["X_pca"] = np.random.default_rng(0).normal(size=(doublet_adata.n_obs, 2))
    return FunctionInputs(
        comberon_adata=read_dataset("mouse_tabula_muris"),
        other_species_adata=read_dataset("human_lung"),
        condition_adata=read_dataset("human_pbmc"),
        condition_arguments={"by": "condition", "group": "CD14 Mono", "paired_by": "donor"},
        communication_adata=read_dataset("human_skin"),
        communication_arguments={"sender": "fibroblast", "receiver": "endothelial"},
        doublet_adata=doublet_adata,
        doublet_partners=partners,
        slide_adata=read_dataset("merscope_melanoma"),
    )


def render_plot(plot_function, *args, **kwargs):
    plot_function(*args, **kwargs).figure.savefig(io.BytesIO(), format="png")


class FunctionTimer:
    """Measures public functions, and collects the results by label in `measurements`."""

    def __init__(self):
        self.measurements = {}

    def measure_function(self, label, *args, **kwargs):
        """Measure the function that `label` starts with, as in "pl.peaks (a remark)". Plots include rendering."""
        module_name, function_name = label.split(" ")[0].split(".")
        function = getattr(getattr(sd, module_name), function_name)
        if module_name == "pl":
            self.measurements[label] = measure_call(render_plot, function, *args, **kwargs)
        else:
            self.measurements[label] = measure_call(function, *args, **kwargs)
        plt.close("all")

    def measure_analysis(self, name, adata, *args, **kwargs):
        """Measure `tl.{name}`, then `get.{name}` and `pl.{name}` if they exist."""
        self.measure_function(f"tl.{name}", adata, *args, **kwargs)
        for module_name in ("get", "pl"):
            if hasattr(getattr(sd, module_name), name):
                self.measure_function(f"{module_name}.{name}", adata)


def measure_comberon_functions(timer, adata, other_species_adata):
    timer.measure_analysis("comberons", adata)
    timer.measure_function("get.combinations", adata)
    timer.measure_function("pl.combinations", adata)
    timer.measure_function("pl.combinations (one comberon)", adata, comberon=0)
    for label in ("pp.map_homologs", "get.homologs", "get.peaks", "get.distances", "pl.dendrogram", "pl.frequencies"):
        timer.measure_function(label, adata)
    for name in (
        "score_cells",
        "permutation_test",
        "enrichment",
        "proximity_test",
        "recurrent_peaks",
        "split_validation",
    ):
        timer.measure_analysis(name, adata)
    timer.measure_function("pl.peaks", adata)
    timer.measure_function("tl.comberons (with reference=)", other_species_adata, reference=adata)
    timer.measure_function("get.conserved", other_species_adata)
    timer.measure_function("pl.conserved", other_species_adata)
    timer.measure_analysis("compare_results", adata, other_species_adata)
    with TemporaryDirectory() as output_directory:
        timer.measurements["report"] = measure_call(sd.report, adata, Path(output_directory, "report.html"))


def measure_tissue_functions(timer, adata, communication_arguments):
    timer.measure_analysis("communication", adata, **communication_arguments)
    timer.measure_analysis("target_combinations", adata)
    timer.measure_function("tl.communication (every type, no maps)", adata, maps=False, key_added="pairs")
    timer.measure_function("tl.comberons (every type)", adata, group="each", key_added="each")
    timer.measure_function("pl.combinations (every type)", adata, key="each")


def measure_contact_functions(timer, adata, partners, slide_adata):
    timer.measure_function("tl.deep_doublet (likelihood)", adata, "cell_type", partners, method="likelihood")
    timer.measure_analysis("deep_doublet", adata, "cell_type", partners)
    timer.measure_analysis("neighbor_genes", adata)
    for label in ("get.split_doublets", "pl.mixing_fractions", "pl.training_curves", "pl.volcano"):
        timer.measure_function(label, adata)
    timer.measure_analysis("doublet_pairs", adata, "cell_type")
    timer.measure_function("tl.neighbor_genes (slide)", slide_adata, spatial_key="spatial")
    timer.measure_function("pl.neighbor_genes (slide)", slide_adata)
    timer.measure_analysis("evaluate_doublets", adata, "cell_type", partners, methods="likelihood")


def measure_all_functions(inputs):
    """Return the measurement of each public function on the `FunctionInputs`, by label."""
    timer = FunctionTimer()
    measure_comberon_functions(timer, inputs.comberon_adata, inputs.other_species_adata)
    timer.measure_analysis("compare_groups", inputs.condition_adata, **inputs.condition_arguments)
    measure_tissue_functions(timer, inputs.communication_adata, inputs.communication_arguments)
    measure_contact_functions(timer, inputs.doublet_adata, inputs.doublet_partners, inputs.slide_adata)

    public_names = {f"{module}.{name}" for module in ("tl", "get", "pl") for name in getattr(sd, module).__all__}
    if missing_names := sorted(public_names.difference(timer.measurements)):
        raise RuntimeError(f"`measure_all_functions` does not call the public functions {missing_names}.")
    return timer.measurements
