"""The commands, from their arguments to their output files."""

import gzip
import os
import signal
import subprocess
import sys
from pathlib import Path

import anndata
import mudata
import pandas as pd
import pytest
from helpers import assert_same_comberons, rename_to_mouse, run_comberons, simulate_tissue

import scdecneo as sd
from scdecneo._cli import main
from scdecneo._cli.inputs import StoredData


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys, adata):
    """Return a function that runs a command line in a directory with `data.h5ad`.

    It returns the exit status, and stdout on success or else stderr.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sd.settings, "progress", True)
    adata.write_h5ad("data.h5ad")

    def run_main(command_line):
        try:
            main(command_line.split())
        except SystemExit as error:
            return error.code, capsys.readouterr().err
        return 0, capsys.readouterr().out

    return run_main


def run_successfully(run_command, command_line):
    status, output = run_command(command_line)
    assert status == 0, output
    return output


def read_files(directory="."):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def test_demo_prints_the_comberon_and_writes_the_figure(run_command):
    assert "Kdr" in run_successfully(run_command, "demo")
    assert Path("scdecneo-demo/comberons_dendrogram.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
@pytest.mark.usefixtures("stub_report_figures")
def test_the_comberons_command_equals_the_api(run_command, adata, analyzed_adata, suffix):
    adata.raw = adata.copy()
    adata.layers["counts"] = adata.X
    adata.uns["custom"] = {"kept": 1}
    adata.X = -adata.X
    Path("data.h5ad").unlink()
    getattr(adata, f"write_{suffix}")(f"data.{suffix}")
    input_files = read_files()
    for _ in range(2):
        run_successfully(run_command, f"comberons data.{suffix} --out out --n-bootstrap 12")
    annotated = getattr(anndata, f"read_{suffix}")(f"out/annotated.{suffix}")
    assert_same_comberons(annotated, analyzed_adata)
    assert annotated.uns["custom"]["kept"] == 1
    assert annotated.raw.shape == adata.shape
    assert annotated.varm["comberons"]["member"].any()
    assert pd.read_csv("out/comberons_genes.csv")["member"].sum() == sd.get.comberons(analyzed_adata)["member"].sum()
    assert input_files.items() <= read_files().items()
    assert [path.name for path in Path("out").glob(".*")] == [".scdecneo.json"]


@pytest.mark.usefixtures("stub_report_figures")
def test_modality_method_and_reference_options_are_applied(run_command, adata):
    mdata = sd.pp.pair_species({"mouse": rename_to_mouse(simulate_tissue(1)), "human": adata})
    mdata.write("pair.h5mu")
    run_successfully(
        run_command,
        "comberons pair.h5mu --out out --n-bootstrap 2 --group endothelial --group human=fibroblast "
        "--method metric=cosine --method window=11 --method rescale_score=no --method smooth_measures=yes",
    )
    params = mudata.read_h5mu("out/annotated.h5mu")["human"].uns["comberons"]["params"]
    assert list(params["group"]) == ["fibroblast"]
    expected_method = {"metric": "cosine", "window": 11, "rescale_score": False, "smooth_measures": True}
    assert {name: params["method"][name] for name in expected_method} == expected_method

    run_comberons(mdata["mouse"]).write_h5ad("mouse.h5ad")
    run_successfully(
        run_command, "comberons data.h5ad --out second --n-bootstrap 2 --reference mouse.h5ad --sample-key False"
    )
    assert "frequency_reference" in pd.read_csv("second/conserved_genes.csv")


@pytest.mark.usefixtures("stub_report_figures")
def test_communication_reads_a_pair_file_and_escapes_formulas(run_command, adata):
    adata.var_names = ["=SUM(A1)", *adata.var_names[1:]]
    adata.write_h5ad("data.h5ad")
    pd.DataFrame({"Ligand": adata.var_names[120:220], "Receptor": adata.var_names[:100]}).to_csv("pairs.csv", sep=";")
    run_successfully(
        run_command,
        "communication data.h5ad --out out --sender fibroblast --receiver endothelial --pairs pairs.csv "
        "--n-bootstrap 3",
    )
    assert "'=SUM(A1)" in pd.read_csv("out/communication_pairs.csv")["receptor"].tolist()


@pytest.mark.usefixtures("stub_report_figures")
def test_doublets_writes_the_decomposition_and_the_neighbor_genes(run_command):
    sd.datasets.paired_cells().write_h5ad("pairs.h5ad")
    run_successfully(run_command, "doublets pairs.h5ad --out out --partners beta endothelial --method likelihood")
    annotated = anndata.read_h5ad("out/annotated.h5ad")
    assert annotated.obs["deep_doublet_cell_1"].notna().sum() > 60
    significant_count = pd.read_csv("out/neighbor_genes_genes.csv")["significant"].sum()
    assert significant_count == sd.get.neighbor_genes(annotated)["significant"].sum()
    assert significant_count > 5


@pytest.mark.usefixtures("stub_report_figures")
def test_the_rna_modality_of_a_multiome_file_is_analyzed(run_command, adata):
    peak_names = [f"chr1:{index}00-{index}99" for index in range(1, 51)]
    peaks = anndata.AnnData(adata.X[:, :50], adata.obs[[]], pd.DataFrame(index=peak_names))
    mdata = mudata.MuData({"rna": adata, "atac": peaks})
    mdata.obs["cell_type"] = mdata["rna"].obs.pop("cell_type")
    mdata.write("multiome.h5mu")
    for options in ("", "--modality rna"):
        run_successfully(run_command, f"comberons multiome.h5mu --out out --n-bootstrap 2 {options}")
        assert "comberons" in mudata.read_h5mu("out/annotated.h5mu")["rna"].uns


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("comberons missing.h5ad --out out", "does not exist"),
        ("comberons notes.txt --out out", "not an h5ad"),
        ("comberons . --out out", "not a zarr store"),
        ("comberons data.h5ad --out out --group endotelial", "Did you mean 'endothelial'"),
        ("comberons data.h5ad --out out --groupby sample --group s", "Did you mean 's0'"),
        ("comberons data.h5ad --out out --genes typo.txt", "neither a file"),
        ("comberons data.h5ad --out out --method metrik=cosine", "Did you mean 'metric'"),
        ("comberons data.h5ad --out out --method rescale_score=maybe", "True or False"),
        ("comberons data.h5ad", "--out"),
        ("comberons annotated.h5ad --out .", "would change the input"),
    ],
)
def test_an_error_prints_one_line_and_writes_nothing(run_command, command_line, message):
    Path("notes.txt").write_text("text")
    Path("annotated.h5ad").write_bytes(Path("data.h5ad").read_bytes())
    original_files = read_files()
    status, stderr = run_command(command_line)
    assert status != 0
    assert message in stderr
    assert stderr.count("\n") == 1
    assert read_files() == original_files
    assert not Path("out").exists()


def test_an_error_suggests_options_instead_of_arguments(run_command):
    simulate_tissue(n_target=8).write_h5ad("small.h5ad")
    status, stderr = run_command("comberons small.h5ad --out out")
    assert status == 1
    assert "`--group 'a' --group 'b'`" in stderr


def test_the_error_names_a_truncated_gzip_file(run_command):
    Path("genes.txt.gz").write_bytes(gzip.compress(b"KDR\n" * 1000)[:-12])
    status, stderr = run_command("comberons data.h5ad --out out --genes genes.txt.gz")
    assert status == 1
    assert "genes.txt.gz is cut off" in stderr


@pytest.mark.usefixtures("stub_report_figures")
def test_outputs_are_replaced_atomically(run_command, monkeypatch):
    run_successfully(run_command, "comberons data.h5ad --out out --n-bootstrap 2")
    original_files = read_files("out")
    original_replace = Path.replace

    def fail_on_report(source, target):
        if source.match("new/report.html"):
            raise OSError("No space left on device")
        return original_replace(source, target)

    monkeypatch.setattr(Path, "replace", fail_on_report)
    status, _ = run_command("comberons data.h5ad --out out --n-bootstrap 3")
    assert status == 1
    assert read_files("out") == original_files


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.usefixtures("stub_report_figures")
def test_a_signal_while_writing_leaves_no_output(run_command, monkeypatch, request, signal_number):
    # A shell starts background jobs with SIGINT ignored.
    inherited_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited_handler))
    original_sigterm_handler = signal.getsignal(signal.SIGTERM)
    original_add_results = StoredData.add_results

    def send_signal_and_add_results(*arguments):
        os.kill(os.getpid(), signal_number)
        return original_add_results(*arguments)

    monkeypatch.setattr(StoredData, "add_results", send_signal_and_add_results)
    status, stderr = run_command("comberons data.h5ad --out out --n-bootstrap 10")
    assert status == 128 + signal_number
    assert stderr.count("\n") == 1
    assert not Path("out").exists()
    assert signal.getsignal(signal.SIGTERM) is original_sigterm_handler


@pytest.mark.usefixtures("run_command")
def test_a_full_disk_prints_one_line_and_leaves_no_output():
    resource = pytest.importorskip("resource")
    max_file_bytes = Path("data.h5ad").stat().st_size + 20_000
    process = subprocess.run(
        [sys.executable, "-m", "scdecneo", *"comberons data.h5ad --out out --n-bootstrap 10".split()],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes)),
        capture_output=True,
        text=True,
    )
    assert process.returncode == 1
    assert process.stderr.count("\n") == 1
    assert "File too large" in process.stderr
    assert not Path("out").exists()
