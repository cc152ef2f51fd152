"""Write `tests/stored/results_N_tables.json.gz`: every table that release N reads from `results_N.h5ad`.

Usage: python scripts/export_stored_tables.py [FORMAT_VERSION ...]

Each release is exported with `git archive` and imported in a subprocess, so the clone needs its full history.
"""

import gzip
import inspect
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import get_args

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
# The commit that wrote `results_N.h5ad`, by format version.
RELEASE_COMMITS = {"1": "08d468e", "2": "ad1af89", "3": "745d019"}


def iter_table_arguments(function, adata):
    """Yield the keyword arguments of each table of `function`, for each stored key of its kind."""
    parameters = inspect.signature(function, eval_str=True).parameters
    variants = [{}, {"per_fold": True}] if "per_fold" in parameters else [{}]
    if "table" in parameters:
        variants = [{"table": table} for table in get_args(parameters["table"].annotation)]
    kind = adata.uns.get(parameters["key"].default, {}).get("kind", function.__name__)
    for key, result in adata.uns.items():
        if isinstance(result, dict) and result.get("kind") == kind:
            yield from ({"key": key} | variant for variant in variants)


def export_tables(version):
    """Call every function of `sd.get` in the release that `PYTHONPATH` names."""
    import anndata
    from table_encoding import encode_result

    import scdecneo as sd

    adata = anndata.read_h5ad(REPOSITORY_ROOT / f"tests/stored/results_{version}.h5ad")
    records = []
    for name in sd.get.__all__:
        function = getattr(sd.get, name)
        for arguments in iter_table_arguments(function, adata):
            record = {"function": name, "arguments": arguments}
            try:
                record["result"] = encode_result(function(adata, **arguments))
            except (KeyError, ValueError) as error:
                record["error"] = str(error)
            records.append(record)
    content = json.dumps(records, separators=(",", ":")).encode()
    output_path = REPOSITORY_ROOT / f"tests/stored/results_{version}_tables.json.gz"
    output_path.write_bytes(gzip.compress(content, mtime=0))


def export_tables_in_release(version):
    archive = subprocess.check_output(["git", "archive", RELEASE_COMMITS[version], "src"], cwd=REPOSITORY_ROOT)
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run(["tar", "-x", "-C", directory], input=archive, check=True)
        python_path = os.pathsep.join([f"{directory}/src", str(REPOSITORY_ROOT / "tests")])
        command = [sys.executable, __file__, "--in-release", version]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": python_path}, check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--in-release"]:
        export_tables(sys.argv[2])
    else:
        for format_version in sys.argv[1:] or RELEASE_COMMITS:
            export_tables_in_release(format_version)
