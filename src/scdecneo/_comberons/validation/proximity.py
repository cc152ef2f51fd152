"""Test whether known genes are close to an anchor gene in the dendrogram.

Let ``y_g`` be 1 if gene ``g`` is known and 0 otherwise, and ``d_g`` its distance from the anchor in leaves. Two
generalized linear models are fitted::

    logistic:  logit E[y_g] = a + b d_g
    Poisson:     log E[y_g] = a + b d_g

Each tests ``b = 0`` against ``b < 0`` by the signed root of the likelihood-ratio statistic, which is standard normal
under the null::

    z = -sign(b) sqrt(null deviance - deviance)

The Poisson model is a pseudo-likelihood for a binary response. Its ``z`` is the smaller of this statistic and the Wald
statistic ``-b / se(b)`` with a heteroskedasticity-robust (HC0) standard error.

References
----------
Gourieroux, Monfort and Trognon (1984), Econometrica: Poisson pseudo-maximum likelihood.
White (1980), Econometrica: the robust standard error.
"""

import warnings
from collections.abc import Sequence
from dataclasses import asdict
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from ..._io.genes import Genes, resolve_gene_mask
from ..._stats.multiple_testing import is_significant
from ..._text import format_argument, format_names
from ..result import Comberons
from .parameters import ProximityThresholds
from .result import ProximityTest


class SlopeTest(NamedTuple):
    """The one-sided test of one regression. The fields are columns of the result's table."""

    # "logistic" or "poisson".
    test: str
    slope: float
    z: float
    pvalue: float


def run_proximity_test(comberons: Comberons, known_genes: Genes, anchors: Sequence[str]) -> ProximityTest:
    """Test the proximity of `known_genes` to each of `anchors`, among the analyzed genes that are not anchors."""
    thresholds = ProximityThresholds()
    genes = comberons.genes
    anchor_indices = _locate_anchors(comberons, anchors)
    tested_indices = np.setdiff1d(np.arange(len(genes.names)), anchor_indices)
    is_known = resolve_gene_mask(known_genes, genes, "genes")[tested_indices]
    n_known = is_known.sum()
    if min(n_known, len(is_known) - n_known) < thresholds.min_genes_per_class:
        raise ValueError(
            f"{n_known} of the {len(tested_indices)} analysed genes besides the anchors are known, and the test needs "
            f"{thresholds.min_genes_per_class} known and {thresholds.min_genes_per_class} other genes. "
            f"Pass another list as {format_argument('genes')}."
        )

    # The genes are in dendrogram order, so a difference of indices is a distance in leaves.
    distances = np.abs(tested_indices - anchor_indices[:, None])
    anchor_labels = genes.labels[anchor_indices]
    supported = comberons.is_supported()
    rows = []
    for anchor_label, anchor_distances in zip(anchor_labels, distances, strict=True):
        for slope_test in fit_distance_regressions(is_known, anchor_distances):
            rows.append({"anchor": anchor_label, **slope_test._asdict(), "n_known": n_known, "supported": supported})
    table = pd.DataFrame(rows)
    table["significant"] = is_significant(table["pvalue"], table["supported"])
    return ProximityTest(
        params={"thresholds": asdict(thresholds)},
        table=table,
        anchors=anchor_labels,
        distances=distances,
        known_mask=is_known,
    )


def _locate_anchors(comberons: Comberons, anchors: Sequence[str]) -> np.ndarray:
    """Return the index of each anchor among the analyzed genes. Raise if there is no anchor, or one is absent."""
    indices = comberons.genes.locate(anchors)
    if not anchors or (indices < 0).any():
        missing_anchors = np.array(anchors)[indices < 0]
        frequent_genes = comberons.genes.labels[comberons.calls.frequencies[0].argsort()[-2:]]
        raise ValueError(
            f"The anchors {format_names(missing_anchors)} are not among the analysed genes. Pass expressed "
            f"ones as {format_argument('anchors')}, such as {format_names(frequent_genes)}."
        )
    return indices


def fit_distance_regressions(is_known: np.ndarray, distances: np.ndarray) -> list[SlopeTest]:
    """Return the logistic and the Poisson test of whether the probability of `is_known` falls with `distances`."""
    from statsmodels.genmod import families
    from statsmodels.genmod.generalized_linear_model import GLM

    response = is_known.astype(float)
    design = np.column_stack([np.ones(len(distances)), distances])
    slope_tests = []
    for name, family in (("logistic", families.Binomial()), ("poisson", families.Poisson())):
        is_poisson = name == "poisson"
        with warnings.catch_warnings():
            # If the known genes are exactly the nearest (perfect separation), the slope diverges, but the deviance
            # converges.
            warnings.simplefilter("ignore")
            fit = GLM(response, design, family=family).fit(cov_type="HC0" if is_poisson else "nonrobust")
            slope = fit.params[1]
            standard_error = fit.bse[1]
            deviance_reduction = max(0.0, fit.null_deviance - fit.deviance)
        z = -np.sign(slope) * np.sqrt(deviance_reduction)
        if is_poisson:
            # With few known genes the robust Wald test alone is anticonservative, so both tests must reject.
            z = np.fmin(z, -slope / standard_error)
        slope_tests.append(SlopeTest(test=name, slope=slope, z=z, pvalue=stats.norm.sf(z)))
    return slope_tests
