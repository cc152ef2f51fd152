"""How `tl.communication` and `tl.comberons` use spatial coordinates."""

import pandas as pd
from slide_helpers import simulate_slide

import scdecneo as sd


def test_communication_requires_contact_between_the_types():
    adata = simulate_slide()
    adata.obsm["spatial"][adata.obs["cell_type"] == "C"] += 5000
    pairs = pd.DataFrame({"ligand": ["g20", "g40"], "receptor": ["g5", "g6"]})
    for options, expected_senders in (({}, {"B", "C"}), ({"spatial_key": "spatial"}, {"B"})):
        sd.tl.communication(adata, pairs=pairs, maps=False, **options)
        assert set(sd.get.communication(adata).query("significant")["sender"]) == expected_senders
    assert not sd.get.communication(adata, table="contacts", sender="C", receiver="A")["meet"].item()


def test_a_module_of_neighbor_markers_is_classified_as_spillover():
    adata = simulate_slide(fold_change=1)
    sd.tl.comberons(adata, group="A", genes=adata.var_names[::2], n_bootstrap=10, network=None)
    assert set(sd.get.combinations(adata)["artifact"]) == {"leak from neighbouring B", "leak from neighbouring C"}
