import numpy as np
from doublet_helpers import GENE_COUNT, PARTNERS, CellSimulator, to_csr

from scdecneo._doublets.decomposition.batches import DoubletSampler, Fold
from scdecneo._doublets.profiles import fit_profiles


def test_batches_are_exact_mixes_and_exclude_the_test_fold():
    simulator = CellSimulator()
    singlets = [to_csr(simulator.draw_counts(partner, 20)) for partner in PARTNERS]
    sampler = DoubletSampler.from_singlets(
        singlets, fit_profiles(singlets), np.arange(GENE_COUNT), poisson_fraction=0.0, test_fold=Fold(1, 3)
    )
    batch = sampler.draw_batch(200, np.random.default_rng(0))
    assert {index for index in range(3) if Fold(index, 3).contains_pairs(batch.singlet_indices).any()} == {0, 2}
    first_counts = singlets[0][batch.singlet_indices[:, 0]].toarray()
    second_counts = singlets[1][batch.singlet_indices[:, 1]].toarray()
    errors_by_weight = [
        np.abs(batch.counts - weight * first_counts - (1 - weight) * second_counts).max(axis=1)
        for weight in np.arange(1, 10) / 10
    ]
    assert np.min(errors_by_weight, axis=0).max() < 1e-4
