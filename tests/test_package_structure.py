"""Conventions for the signatures and docstrings of the public functions."""

import inspect
import re
from pathlib import Path

import pytest

import scdecneo as sd

PUBLIC_FUNCTIONS = {
    f"{module}.{name}": getattr(getattr(sd, module), name)
    for module in ("pp", "tl", "get", "pl", "datasets", "resources")
    for name in getattr(sd, module).__all__
} | {"report": sd.report}
SHARED_DEFAULTS = {"rng": 0, "copy": False, "n_bootstrap": 100}
SHARED_DEFAULTS |= dict.fromkeys(["n_jobs", "client", "layer", "use_raw", "sample_key", "gene_symbols", "ax"])
FORBIDDEN_PARAMETERS = {"seed", "random_state", "inplace", "save", "batch_key", "n_threads", "uns_key", "mdata"}


@pytest.mark.parametrize("name", PUBLIC_FUNCTIONS)
def test_signature_follows_the_conventions(name):
    module, _, function_name = name.rpartition(".")
    signature = inspect.signature(PUBLIC_FUNCTIONS[name])
    parameters = signature.parameters
    positional_names = [
        parameter.name for parameter in parameters.values() if parameter.kind is parameter.POSITIONAL_OR_KEYWORD
    ]
    assert len(positional_names) <= 3
    assert FORBIDDEN_PARAMETERS.isdisjoint(parameters)
    assert signature.return_annotation is not signature.empty
    for parameter_name in set(SHARED_DEFAULTS) & set(parameters):
        assert parameters[parameter_name].default == SHARED_DEFAULTS[parameter_name]
        assert parameter_name not in positional_names
    if module in ("tl", "get", "pl"):
        takes_mudata = "MuData" in str(parameters[positional_names[0]].annotation)
        assert positional_names[0] == ("data" if takes_mudata else "adata")
    if module == "tl":
        assert list(parameters)[-2:] == ["key_added", "copy"]
        if function_name != "score_cells":
            assert parameters["key_added"].default == function_name
            assert hasattr(sd.get, function_name)
    if module in ("get", "pl"):
        assert parameters["key"].kind is inspect.Parameter.KEYWORD_ONLY
    if module == "pl":
        assert len(parameters) <= 8
        assert parameters["show"].default is None
        assert ("ax" in parameters) == ("Axes" in str(signature.return_annotation))


@pytest.mark.parametrize("name", PUBLIC_FUNCTIONS)
def test_every_parameter_is_documented_in_order(name):
    docstring = inspect.getdoc(PUBLIC_FUNCTIONS[name])
    section = re.split(r"\n\n\w+\n---", docstring.partition("Parameters\n----------\n")[2])[0]
    name_lines = re.findall(r"^\w[\w, ]*$", section, re.MULTILINE)
    documented_names = [parameter_name for line in name_lines for parameter_name in line.split(", ")]
    assert documented_names == list(inspect.signature(PUBLIC_FUNCTIONS[name]).parameters)


def test_the_api_reference_lists_every_function():
    api_path = Path(__file__).parents[1] / "docs" / "api.md"
    if not api_path.exists():
        pytest.skip("docs/api.md is not part of the source distribution")
    assert set(PUBLIC_FUNCTIONS) <= set(api_path.read_text().split())
