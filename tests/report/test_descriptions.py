from dataclasses import asdict

import scdecneo as sd
from scdecneo._report.descriptions import describe_settings


def test_only_non_default_settings_are_described_and_every_method_field_has_a_description():
    params = {"use_raw": False, "network": "pcnet", "method": asdict(sd.Method(window=11))}
    assert describe_settings(params) == {"Gene network": ["PCNet"], "Genes in the moving average": 11}
    assert len(describe_settings({"method": dict.fromkeys(params["method"])})) == len(params["method"])
