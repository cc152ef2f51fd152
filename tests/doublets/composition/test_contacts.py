import numpy as np

from scdecneo._doublets.composition.contacts import MultipletCalls, count_pairs
from scdecneo._doublets.composition.parameters import ContactParameters


def draw_calls(rng, doublet_count):
    """Draw doublets of two of three types, whose evidence depends on the pair."""
    absent_types = rng.integers(3, size=doublet_count)
    return MultipletCalls(
        type_mask=np.arange(3) != absent_types[:, None],
        evidence=np.exp(rng.normal(np.array([-1.5, 0, 0.5])[absent_types])),
        samples=np.zeros(doublet_count, int),
        is_homotypic=np.zeros(doublet_count, bool),
    )


def test_detection_bias_toward_high_evidence_causes_no_enrichment():
    rng = np.random.default_rng(0)
    pvalues = []
    for _ in range(40):
        calls = draw_calls(rng, 600)
        is_detected = rng.random(600) < calls.evidence / (1 + calls.evidence)
        detected_calls = MultipletCalls(*(field[is_detected] for field in calls))
        pair_counts = count_pairs(detected_calls, draw_calls(rng, 6000), np.full((1, 3), 2000), ContactParameters())
        pvalues.extend(pair_counts.compute_pvalues()[np.triu_indices(3, 1)])
    assert np.mean(np.array(pvalues) < 0.05) <= 0.075
