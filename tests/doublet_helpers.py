"""Simulated singlets and doublets with known types, states and effects."""

import numpy as np
import pandas as pd
from anndata import AnnData
from hypothesis import strategies as st
from scipy import sparse

import scdecneo as sd

PARTNERS = ["A", "B"]
GENE_COUNT = 300
# Genes 0-39 mark type A, 40-79 type B, 80-119 type C and 120-159 type D; the rest are shared.
MARKERS = {cell_type: np.arange(40 * index, 40 * index + 40) for index, cell_type in enumerate("ABCD")}
SHORT_TRAINING = {"max_epochs": 2, "doublets_per_epoch": 512, "batch_size": 128}
SEEDS = st.integers(0, 10_000)


class CellSimulator:
    """Poisson counts of four cell types, whose log rates are linear in a two-dimensional state."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        baseline = self.rng.normal(0, 0.5, GENE_COUNT)
        is_marker = np.arange(GENE_COUNT) < 160
        self.intercepts = {}
        self.loadings = {}
        for cell_type, markers in MARKERS.items():
            self.intercepts[cell_type] = np.where(is_marker, baseline - 5, baseline)
            self.intercepts[cell_type][markers] += 6
            self.loadings[cell_type] = self.rng.normal(0, 0.25, (2, GENE_COUNT))
        self.batch_effects = {"s1": 0, "s2": self.rng.normal(0, 0.25, GENE_COUNT)}

    def draw_cells(self, cell_type, cell_count, sample="s1", fold_changes=1):
        """Return the cells x genes counts, and the first coordinate of each cell's state."""
        states = self.rng.normal(size=(cell_count, 2))
        rates = np.exp(self.intercepts[cell_type] + self.batch_effects[sample] + states @ self.loadings[cell_type])
        rates *= self.rng.lognormal(6.5, 0.25, (cell_count, 1)) / rates.sum(axis=1, keepdims=True)
        return self.rng.poisson(rates * fold_changes), states[:, 0]

    def draw_counts(self, cell_type, cell_count):
        counts, _ = self.draw_cells(cell_type, cell_count)
        return counts


def simulate_dataset(seed=0, singlet_count=50, doublets=(("A+B", 40),), samples=("s1", "s2"), fold_changes=None):
    """Return `singlet_count` singlets per type and sample, and the (composition, count) items of `doublets` per sample.

    `fold_changes` maps a cell type to the per-gene effect of being in a doublet. The ``state`` and ``fraction`` of a
    doublet are those of its first cell.
    """
    simulator = CellSimulator(seed)
    fold_changes = fold_changes or {}
    count_blocks = []
    obs_blocks = []
    for sample in samples:
        for cell_type in MARKERS:
            counts, states = simulator.draw_cells(cell_type, singlet_count, sample)
            count_blocks.append(counts)
            columns = {"cell_type": cell_type, "sample": sample, "truth": cell_type, "state": states}
            obs_blocks.append(pd.DataFrame(columns))
        for composition, doublet_count in doublets:
            components = [
                simulator.draw_cells(cell_type, doublet_count, sample, fold_changes.get(cell_type, 1))
                for cell_type in composition.split("+")
            ]
            counts = sum(component_counts for component_counts, _ in components)
            count_blocks.append(counts)
            first_counts, first_states = components[0]
            columns = {
                "cell_type": "doublet",
                "sample": sample,
                "truth": composition,
                "state": first_states,
                "fraction": first_counts.sum(axis=1) / counts.sum(axis=1),
            }
            obs_blocks.append(pd.DataFrame(columns))
    obs = pd.concat(obs_blocks)
    obs.index = [f"cell{index}" for index in range(len(obs))]
    var = pd.DataFrame(index=[f"g{index}" for index in range(GENE_COUNT)])
    return AnnData(to_csr(np.minimum(np.vstack(count_blocks), 255)), obs=obs, var=var)


def make_fold_changes(gene_indices, fold_change):
    fold_changes = np.ones(GENE_COUNT)
    fold_changes[gene_indices] = fold_change
    return fold_changes


def run_decomposition(adata, partners=PARTNERS, **options):
    sd.tl.deep_doublet(adata, "cell_type", partners, method="likelihood", **options)
    return adata


def to_csr(values):
    return sparse.csr_array(values, dtype=np.float32)


def draw_mixtures(rng, component_count):
    """Return the counts of four random mixtures, and the components x genes profiles."""
    profiles = rng.dirichlet(np.full(60, 0.7), component_count)
    fractions = rng.dirichlet(np.full(component_count, 0.5), 4)
    return to_csr(rng.poisson(300 * fractions @ profiles)), profiles
