"""What a program is: an artifact, a subtype or a named state.

One statistic serves all signatures: their share of the squared correlations of the program's top genes.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .artifacts import Artifact, ArtifactKind
from .correlation import MIN_SUM_OF_SQUARES, unstandardize_weights
from .gene_selection import GeneSelection
from .inputs import Annotation, Genes, Reference
from .parameters import DiscoveryParameters
from .search import Program, compute_height, rank_largest


class ForeignSource(NamedTuple):
    """A labeled cell type or a bundled lineage, and the mask of its markers among the modeled genes."""

    name: str
    marker_mask: np.ndarray
    # Only for a labeled type: the number of its markers that are detected in the target, modeled or not, and each
    # modeled gene's log(1 + rate in that type / rate in the target).
    detected_marker_count: int = 0
    log_ratios: np.ndarray | None = None


class Catalog(NamedTuple):
    """What programs are compared with.

    Masks are over the modeled genes. Columns of the products have negative indices, which stay valid when genes are
    dropped from the products.
    """

    labels: np.ndarray
    labeled_types: dict[Artifact, ForeignSource]
    # The foreign lineages and the technical programs.
    signatures: dict[Artifact, np.ndarray]
    states: dict[str, np.ndarray]
    # Each annotation with the columns of its indicators.
    annotations: list[tuple[Annotation, np.ndarray]]
    # On a slide, by cell type: the mask of the genes that are higher in it, and the column of its contacts.
    neighbors: dict[Artifact, tuple[np.ndarray, int]]

    def get_marker_mask(self, artifact: Artifact) -> np.ndarray:
        """Return the mask of the genes that belong to the source of a foreign `artifact`."""
        if artifact in self.neighbors:
            return self.neighbors[artifact][0]
        if artifact in self.labeled_types:
            return self.labeled_types[artifact].marker_mask
        return self.signatures[artifact]


class Interpretation(NamedTuple):
    """A program's short name, its artifact if it is one, and its subtype as `level (annotation)` if it has one."""

    name: str
    artifact: Artifact | None
    subtype: str


def list_foreign_sources(
    genes: Genes, selection: GeneSelection, reference: Reference, parameters: DiscoveryParameters
) -> list[ForeignSource]:
    """Return the labeled types of `reference`, and the bundled lineages that the target does not belong to."""
    is_detected = selection.detected_cells >= parameters.min_detected_cells
    rates = selection.mean_rates[selection.columns]
    sources = [
        ForeignSource(
            name=name,
            marker_mask=mask[selection.columns],
            detected_marker_count=int((mask & is_detected).sum()),
            log_ratios=np.log1p(profile[selection.columns] / rates),
        )
        for (name, mask), profile in zip(
            _find_type_markers(reference, selection, parameters).items(), reference.profiles, strict=True
        )
    ]
    lineages = _find_foreign_lineages(genes, selection, parameters)
    return sources + [ForeignSource(name, mask) for name, mask in lineages.items()]


def build_catalog(
    genes: Genes,
    selection: GeneSelection,
    *,
    sources: Sequence[ForeignSource],
    carrier_sizes: np.ndarray,
    annotations: Sequence[Annotation],
    neighbors: Reference,
    parameters: DiscoveryParameters,
) -> Catalog:
    """Collect the signatures. `carrier_sizes` has the relative size of the cells with the RNA of each of `sources`."""
    columns = selection.columns
    labeled_types = {}
    signatures: dict[Artifact, np.ndarray] = {}
    for source, size in zip(sources, carrier_sizes, strict=True):
        kind = ArtifactKind.DOUBLETS if size > parameters.min_doublet_size_ratio else ArtifactKind.AMBIENT_RNA
        if source.log_ratios is None:
            signatures[Artifact(kind, source.name)] = source.marker_mask
        else:
            labeled_types[Artifact(kind, source.name)] = source
    for kind, masks in ((ArtifactKind.STRESS, genes.signatures.stress), (ArtifactKind.DAMAGE, genes.signatures.damage)):
        signatures |= {Artifact(kind, name): mask[columns] for name, mask in masks.items()}

    edges = np.cumsum([0, *(len(annotation.levels) for annotation in annotations)])
    edges -= edges[-1] + len(neighbors.names)
    is_higher = neighbors.profiles[:, columns] > parameters.spillover_fold_change * selection.mean_rates[columns]
    return Catalog(
        labels=genes.labels[columns],
        labeled_types=labeled_types,
        signatures=signatures,
        states={name: mask[columns] for name, mask in genes.signatures.states.items()},
        annotations=[(item, np.arange(*edges[index : index + 2])) for index, item in enumerate(annotations)],
        neighbors={
            Artifact(ArtifactKind.SPILLOVER, name): (is_higher[index], index - len(neighbors.names))
            for index, name in enumerate(neighbors.names)
        },
    )


def _find_foreign_lineages(
    genes: Genes, selection: GeneSelection, parameters: DiscoveryParameters
) -> dict[str, np.ndarray]:
    """Return the markers of the lineages that are detected in far fewer cells than the best-detected lineage."""
    lineages = genes.signatures.lineages
    rates = {
        name: np.sort(selection.detected_cells[mask])[-parameters.lineage_marker_count :].sum()
        for name, mask in lineages.items()
    }
    threshold = parameters.native_lineage_share * max(rates.values())
    return {name: mask[selection.columns] for name, mask in lineages.items() if rates[name] < threshold}


def _find_type_markers(
    reference: Reference, selection: GeneSelection, parameters: DiscoveryParameters
) -> dict[str, np.ndarray]:
    """Return each labeled type's most abundant genes among those that are far higher in it than in the target."""
    markers = {}
    for name, profile in zip(reference.names, reference.profiles, strict=True):
        is_specific = profile > parameters.marker_fold_change * selection.mean_rates
        mask = np.zeros(len(profile), dtype=bool)
        mask[rank_largest(np.where(is_specific, profile, 0), parameters.program_size)] = True
        markers[name] = mask & is_specific
    return markers


def interpret_program(
    program: Program, grams: np.ndarray, cell_count: float, catalog: Catalog, parameters: DiscoveryParameters
) -> Interpretation:
    """Name a program after its artifact, or else its state, its subtype or its two top genes."""
    top = rank_largest(program.correlation, parameters.program_size)
    squares = np.maximum(program.correlation[top], 0) ** 2
    shares = squares / max(squares.sum(), 1e-12)

    def compute_share(mask: np.ndarray) -> float:
        return float(shares @ mask[top]) if mask[top].sum() >= parameters.min_marker_count else 0.0

    # A labeled type's markers include programs that the target shares with it, such as MHC class II. A whole cell
    # brings most of its markers, and one that is detected but not overdispersed enough to be modeled counts against it.
    min_correlation = parameters.min_marker_coverage * compute_height(program.correlation)
    type_ratios = {
        artifact: compute_share(source.marker_mask) / parameters.min_marker_share
        for artifact, source in catalog.labeled_types.items()
        if 2 * (program.correlation[source.marker_mask] > min_correlation).sum() > source.detected_marker_count
    }
    signature_ratios = {
        artifact: compute_share(mask)
        / (parameters.min_marker_share if artifact.is_foreign else parameters.min_technical_share)
        for artifact, mask in catalog.signatures.items()
    }
    spillover_ratios = {
        artifact: _correlate_with_column(program, grams, column) * np.sqrt(cell_count) / parameters.min_spillover_z
        for artifact, (mask, column) in catalog.neighbors.items()
        if compute_share(mask) > parameters.min_spillover_share
    }
    # The most specific explanation comes first.
    for ratios in (spillover_ratios, type_ratios, signature_ratios):
        if max(ratios.values(), default=0) > 1:
            artifact = max(ratios, key=ratios.__getitem__)
            if artifact.is_foreign and artifact not in spillover_ratios:
                artifact = _select_source(artifact, program, compute_share, catalog, parameters)
            return Interpretation(artifact.source, artifact, "")

    subtype = ""
    level = ""
    explanations = [_explain_score(program, grams, cell_count, columns) for _, columns in catalog.annotations]
    for index in np.argsort([share for share, _ in explanations], kind="stable"):
        annotation = catalog.annotations[index][0]
        share, level_index = explanations[index]
        if share > parameters.min_explained_share:
            if annotation.is_batch:
                return Interpretation(annotation.name, Artifact(ArtifactKind.BATCH, annotation.name), "")
            level = str(annotation.levels[level_index])
            subtype = f"{level} ({annotation.name})"
    state = max(catalog.states, key=lambda name: compute_share(catalog.states[name]))
    if compute_share(catalog.states[state]) > parameters.min_marker_share:
        return Interpretation(state, None, subtype)
    return Interpretation(level or "/".join(catalog.labels[top[:2]]), None, subtype)


def _select_source(
    artifact: Artifact,
    program: Program,
    compute_share: Callable[[np.ndarray], float],
    catalog: Catalog,
    parameters: DiscoveryParameters,
) -> Artifact:
    """Return the labeled type whose profile fits a foreign `program` best, since related types share their markers.

    A labeled type replaces a bundled lineage only if the genes that are specific to it cover as much of the program.
    """
    min_share = compute_share(catalog.signatures[artifact]) if artifact in catalog.signatures else 0
    fits = {
        labeled: np.corrcoef(program.correlation, source.log_ratios)[0, 1]
        for labeled, source in catalog.labeled_types.items()
        if source.log_ratios is not None
        and compute_share(source.marker_mask) > parameters.min_marker_share
        and compute_share(source.log_ratios > np.log1p(parameters.marker_fold_change)) >= min_share
    }
    return max(fits, key=fits.__getitem__, default=artifact)


def _correlate_with_column(program: Program, grams: np.ndarray, column: int) -> float:
    """Return the correlation within samples of the program's score with one `column` of the products."""
    support = np.flatnonzero(program.weights)
    weights = unstandardize_weights(grams, program.weights[None, : support[-1] + 1])[0, support]
    indices = np.r_[support, column]
    pooled = grams[:, indices[:, None], indices].sum(axis=0, dtype=np.float64)
    if pooled[-1, -1] < MIN_SUM_OF_SQUARES:
        return 0.0
    return float(pooled[-1, :-1] @ weights / np.sqrt(max(weights @ pooled[:-1, :-1] @ weights, 1e-12) * pooled[-1, -1]))


def _explain_score(program: Program, grams: np.ndarray, cell_count: float, columns: np.ndarray) -> tuple[float, int]:
    """Return the share of the score's common variance that the indicator `columns` explain, and the highest level.

    The share is the adjusted R^2 within samples, divided by the score's reliability 1 - sum(w^2 (1 - r^2)) /
    var(score).
    """
    support = np.flatnonzero(program.weights)
    weights = unstandardize_weights(grams, program.weights[None, : support[-1] + 1])[0, support]
    indices = np.r_[support, columns]
    pooled = grams[:, indices[:, None], indices].sum(axis=0, dtype=np.float64)
    size = len(support)
    variance = max(weights @ pooled[:size, :size] @ weights, 1e-12)
    covariances = pooled[size:, :size] @ weights
    eigenvalues, eigenvectors = np.linalg.eigh(pooled[size:, size:])
    # A contrast that is constant within samples has only rounding error left, far below the weight of one cell.
    is_estimable = eigenvalues > max(0.1, 1e-4 * eigenvalues[-1])
    explained = ((covariances @ eigenvectors[:, is_estimable]) ** 2 / eigenvalues[is_estimable]).sum() / variance
    chance = min(is_estimable.sum() / cell_count, 0.99)
    noise = program.weights[support] ** 2 @ (1 - program.correlation[support] ** 2) / variance
    share = (explained - chance) / (1 - chance) / max(1 - noise, 0.1)
    return float(share), int(np.argmax(covariances / np.sqrt(np.maximum(np.diag(pooled)[size:], 0.1))))
