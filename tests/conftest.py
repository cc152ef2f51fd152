import io
import os

import matplotlib
import matplotlib.pyplot as plt
import pytest
import scanpy as sc
from anndata import read_h5ad
from helpers import SHARED_DIRECTORY, run_comberons, simulate_tissue
from hypothesis import settings

import scdecneo as sd

matplotlib.use("agg")
settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    # Each xdist worker has one core. It inherits these variables from the controller, which is early enough even
    # though the pytest plugins of zarr and other libraries import numpy before this file. torch follows OpenMP's.
    if config.getoption("numprocesses", None):
        for library in ("OMP", "OPENBLAS", "MKL"):
            os.environ[f"{library}_NUM_THREADS"] = "1"


def pytest_collection_modifyitems(items):
    for item in items:
        if "load_shared_data" in item.fixturenames:
            item.add_marker("real_data")


@pytest.fixture(scope="session")
def load_shared_data():
    """Return a loader of the real data sets that the repository omits for their size or license."""

    def load_data(name):
        path = SHARED_DIRECTORY / "data" / f"{name}.h5ad"
        if not path.exists():
            pytest.skip(f"{name}.h5ad is not in ../shared/data, and is not part of the repository")
        return read_h5ad(path)

    return load_data


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="session")
def _simulated_adata():
    return simulate_tissue()


@pytest.fixture
def adata(_simulated_adata):
    """Simulated counts with a planted comberon. Each test gets a copy."""
    return _simulated_adata.copy()


@pytest.fixture(scope="session")
def analyzed_adata(_simulated_adata):
    """`adata` after `tl.comberons`. All tests share one instance, which must not be modified."""
    return run_comberons(_simulated_adata.copy())


@pytest.fixture(scope="session")
def _analyzed_pancreas():
    return run_comberons(sd.datasets.pancreas(), n_bootstrap=100)


@pytest.fixture
def pancreas(_analyzed_pancreas):
    """The bundled pancreas after `tl.comberons` with default arguments. Each test gets a copy."""
    return _analyzed_pancreas.copy()


@pytest.fixture
def read_log():
    """Return a function that returns the lines logged at scanpy's default verbosity since its previous call."""
    stream = io.StringIO()
    original_logfile = sc.settings.logfile
    sc.settings.logfile = stream

    def read_lines():
        text = stream.getvalue()
        stream.seek(0)
        stream.truncate()
        return text.splitlines()

    yield read_lines
    sc.settings.logfile = original_logfile


@pytest.fixture
def stub_report_figures(monkeypatch):
    """Replace the figures of reports by constant bytes. Rendering takes most of the time of a small report."""
    monkeypatch.setattr("scdecneo._report.section._render_figure", lambda *_, **__: b"figure")
