"""A dask cluster of two local worker processes gives the results of a single process."""

import os

import anndata
import distributed
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_comberons, rename_to_mouse, run_comberons, simulate_tissue

import scdecneo as sd
from scdecneo._io import rows

# In GB. It splits the simulated matrix into several blocks.
SMALL_MEMORY_BUDGET = 0.002


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(processes=True, **options) as cluster, distributed.Client(cluster) as client:
        yield client


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(sd.settings, "memory_budget", SMALL_MEMORY_BUDGET)


@pytest.fixture(scope="module")
def local_distances():
    """The distances that a single process computes with `SMALL_MEMORY_BUDGET`."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(sd.settings, "memory_budget", SMALL_MEMORY_BUDGET)
        return sd.get.distances(run_comberons(simulate_tissue()))


def convert_storage(adata, storage, directory):
    if storage == "memory":
        return adata
    if storage == "zarr":
        path = directory / "data.zarr"
        adata.write_zarr(path)
    else:
        path = directory / "data.h5ad"
        adata.write_h5ad(path)
    if storage in ("backed", "writable"):
        return anndata.read_h5ad(path, backed="r" if storage == "backed" else "r+")
    lazy_adata = anndata.experimental.read_lazy(path)
    lazy_adata.X = lazy_adata.X.rechunk((100, -1))
    return lazy_adata


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("storage", ["memory", "backed", "writable", "lazy", "zarr"])
def test_cluster_equals_a_single_process(adata, analyzed_adata, local_distances, client, tmp_path, storage):
    cluster_adata = run_comberons(convert_storage(adata, storage, tmp_path), client=client)
    assert_same_comberons(cluster_adata, analyzed_adata)
    np.testing.assert_array_equal(sd.get.distances(cluster_adata), local_distances)


def test_sketched_resamples_equal_those_of_a_single_process(client):
    adata = sd.datasets.pancreas()
    expected = run_comberons(adata.copy(), n_bootstrap=4, network=None).uns["comberons"]
    actual = run_comberons(adata, n_bootstrap=4, network=None, client=client).uns["comberons"]
    np.testing.assert_array_equal(actual["resamples"]["order"], expected["resamples"]["order"])


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(
    "method",
    [sd.Method(metric="euclidean", distance="direct"), sd.Method(metric="spearman", de_test="mann-whitney")],
    ids=["euclidean-direct", "spearman-mann-whitney"],
)
def test_other_methods_equal_a_single_process(adata, client, method):
    cluster_adata = run_comberons(adata.copy(), n_bootstrap=4, method=method, client=client)
    assert_same_comberons(cluster_adata, run_comberons(adata, n_bootstrap=4, method=method))


@pytest.mark.usefixtures("small_blocks")
def test_species_groups_and_maps_equal_a_single_process(adata, client):
    adata.obs["half"] = adata.obs["sample"].isin(["s0", "s1", "s2"])
    mouse = rename_to_mouse(simulate_tissue(1))
    pairs = pd.DataFrame({"ligand": adata.var_names[120:220], "receptor": adata.var_names[:100]})

    def compute_tables(client):
        options = {"n_bootstrap": 4, "network": None, "client": client}
        mdata = run_comberons(sd.pp.pair_species({"mouse": mouse, "human": adata}), **options)
        sd.tl.compare_groups(adata, "half", **options)
        sd.tl.communication(
            adata, sender="fibroblast", receiver="endothelial", pairs=pairs, n_permutations=19, **options
        )
        return sd.get.conserved(mdata), sd.get.compare_groups(adata), sd.get.communication(adata, table="map")

    for actual, expected in zip(compute_tables(client), compute_tables(None), strict=True):
        pd.testing.assert_frame_equal(actual, expected, rtol=1e-4)


@pytest.mark.usefixtures("small_blocks")
def test_matrix_is_read_once_in_order_and_by_the_workers(adata, client, tmp_path, monkeypatch):
    row_ranges = []
    read_rows = rows.read_rows

    def record_and_read_rows(values, start, stop):
        row_ranges.append(range(start, stop))
        return read_rows(values, start, stop)

    monkeypatch.setattr(rows, "read_rows", record_and_read_rows)
    shuffled_adata = adata[np.random.default_rng(0).permutation(adata.n_obs)].copy()
    backed_adata = convert_storage(shuffled_adata, "backed", tmp_path)
    run_comberons(backed_adata, client=client)
    # With a client, this process reads only the rows for scale detection, which in this small matrix are all rows.
    detection_read_count = len(row_ranges)
    assert sum(map(len, row_ranges)) <= adata.n_obs

    row_ranges.clear()
    run_comberons(backed_adata)
    scan_ranges = row_ranges[detection_read_count:]
    assert len(scan_ranges) > 3
    assert [row for row_range in scan_ranges for row in row_range] == list(range(adata.n_obs))


def create_exit_plugin(marker_path):
    """Return a plugin that terminates the first worker to finish a Gram matrix task, which loses its results."""

    # A local class is pickled by value. The workers cannot import this module.
    class ExitOncePlugin(distributed.WorkerPlugin):
        def transition(self, key, start, finish, **_):
            if str(key).startswith("compute_gram_triangles") and finish == "memory" and not marker_path.exists():
                marker_path.touch()
                os._exit(1)

    return ExitOncePlugin()


@pytest.mark.usefixtures("small_blocks")
def test_worker_failure_does_not_change_the_result(adata, analyzed_adata, client, tmp_path):
    marker_path = tmp_path / "worker_exited"
    client.register_plugin(create_exit_plugin(marker_path), name="exit-once")
    cluster_adata = run_comberons(convert_storage(adata, "backed", tmp_path), client=client)
    client.wait_for_workers(2)
    client.unregister_worker_plugin("exit-once")
    assert marker_path.exists()
    assert_same_comberons(cluster_adata, analyzed_adata)
