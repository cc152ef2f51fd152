"""The model: sparse non-negative factors of the within-sample correlations, trusted when donors agree.

The residual of gene g in cell c is z_cg = sum_k l_gk f_ck + e_cg, with sparse loadings l >= 0 and scores f that may be
correlated. Each factor is estimated on its own, as a fixed point (`search.py`), so there is no number of factors to
choose and no rotation that differs between data sets. One search is applied to three conditional distributions:

1. the residuals, where artifacts are recognized (`interpretation.py`) and regressed out;
2. the residuals given the artifacts, which yields the marginal comberons;
3. the residuals given those too, which yields the weak or rare comberons that a dominant one had absorbed.

A comberon is a factor's genes of interest. It is trusted if disjoint halves of the donors recover them
(`replication.py`).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .artifacts import ArtifactKind
from .correlation import compute_correlations, correlate_with_score, regress_out_scores
from .gene_selection import GeneSelection
from .interpretation import Catalog, Interpretation, interpret_program
from .parameters import DiscoveryParameters
from .products import FoldProducts
from .replication import Agreement, measure_agreement, measure_set_replication, select_members
from .search import Program, find_programs, select_distinct
from .selection import MIN_MEMBER_COUNT, Candidate, is_replicated, select_trusted, select_untrusted


class Selected(NamedTuple):
    """The discovered comberons that are listed beside the main peak."""

    trusted: list[Candidate]
    untrusted: list[Candidate]


@dataclass(frozen=True)
class Discovery:
    """The fitted model. Its size does not depend on the number of cells, and it can assess any peak later."""

    selection: GeneSelection
    catalog: Catalog
    parameters: DiscoveryParameters
    # The artifacts that were regressed out, and the programs of steps 2 and 3.
    artifacts: list[Candidate]
    marginal: list[Candidate]
    conditional: list[Candidate]
    # Given the artifacts: the correlations of the genes of interest with all modeled genes, and the products without
    # the other genes.
    interest_correlations: np.ndarray
    interest_products: FoldProducts

    @property
    def cell_count(self) -> float:
        """The effective number of cells."""
        return max(float(self.interest_products.effective_cells.sum()), 1.0)

    @property
    def interest_columns(self) -> np.ndarray:
        """The columns of the matrix of the modeled genes of interest."""
        return self.selection.columns[: self.selection.interest_count]

    @property
    def noise_correlation(self) -> float:
        """The universal threshold: the largest correlation with a score that noise gives among all modeled genes."""
        return float(np.sqrt(2 * np.log(max(len(self.selection.columns), 2)) / self.cell_count))

    def build_set_program(self, members: np.ndarray) -> Program:
        """Return the program with equal weights on `members`, a mask of the modeled genes of interest."""
        weights = np.zeros(len(self.selection.columns), dtype=np.float32)
        weights[: len(members)] = members / np.sqrt(max(members.sum(), 1))
        return Program(weights, correlate_with_score(self.interest_correlations, weights), np.nan, np.nan)

    def interpret_set(self, program: Program) -> Interpretation:
        """Interpret a `program` of `build_set_program` by its own genes and those that are above the noise."""
        if np.count_nonzero(program.weights) < MIN_MEMBER_COUNT:
            return Interpretation("", None, "")
        is_clear = (program.correlation > self.noise_correlation) | (program.weights > 0)
        program = program._replace(correlation=np.where(is_clear, program.correlation, 0))
        return interpret_program(program, self.interest_products.grams, self.cell_count, self.catalog, self.parameters)

    def assess_set(self, members: np.ndarray) -> Candidate:
        """Return the candidate of a fixed set of `members`, such as the main peak."""
        program = self.build_set_program(members)
        replication = measure_set_replication(members, self.interest_products, self.selection)
        return Candidate(program, members, self.interpret_set(program), Agreement(replication, 1.0))

    def select_comberons(self, peak: Candidate | None) -> Selected:
        """Select among the programs. A trusted main `peak` displaces those that repeat it."""
        peaks = [] if peak is None else [peak]
        trusted_peaks = [candidate for candidate in peaks if is_replicated(candidate, self.parameters)]
        trusted = select_trusted(self.marginal, trusted_peaks, self.parameters)
        trusted += select_trusted(self.conditional, [*trusted_peaks, *trusted], self.parameters)
        untrusted = select_untrusted([*self.artifacts, *self.marginal], [*peaks, *trusted], self.parameters)
        return Selected(trusted, untrusted)


class _Problem(NamedTuple):
    products: FoldProducts
    selection: GeneSelection
    catalog: Catalog
    parameters: DiscoveryParameters

    @property
    def cell_count(self) -> float:
        return float(self.products.effective_cells.sum())


def fit_model(
    products: FoldProducts, selection: GeneSelection, catalog: Catalog, parameters: DiscoveryParameters
) -> Discovery:
    """Find the programs from the sufficient statistics. This overwrites `products.grams`."""
    problem = _Problem(products, selection, catalog, parameters)
    interest_count = selection.interest_count
    has_data = interest_count >= MIN_MEMBER_COUNT and problem.cell_count >= parameters.min_detected_cells
    artifacts, marginal = _remove_artifacts(problem) if has_data else ([], [])
    marginal = _add_agreement(problem, marginal)

    interest_correlations = _compute_pooled_correlations(products)[:interest_count].copy()
    kept = np.r_[:interest_count, len(selection.columns) : products.grams.shape[1]]
    interest_products = products._replace(grams=_take_columns(products.grams, kept))
    conditional = _search_conditionally(problem, select_trusted(marginal, [], parameters), artifacts)
    return Discovery(
        selection, catalog, parameters, artifacts, marginal, conditional, interest_correlations, interest_products
    )


def _take_columns(grams: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return np.array([gram.take(columns, axis=0).take(columns, axis=1) for gram in grams])


def _compute_pooled_correlations(products: FoldProducts) -> np.ndarray:
    return compute_correlations(products.grams, np.arange(len(products.grams)), products.skewness)


def _find_candidates(problem: _Problem) -> list[Candidate]:
    """Search the current products, and return every significant program, the strongest first."""
    products, selection, catalog, parameters = problem
    programs = find_programs(_compute_pooled_correlations(products), problem.cell_count, selection, parameters)
    return [
        Candidate(
            program,
            select_members(program.correlation, problem.cell_count, selection, parameters),
            interpret_program(program, products.grams, problem.cell_count, catalog, parameters),
        )
        for program in programs
    ]


def _remove_artifacts(problem: _Problem) -> tuple[list[Candidate], list[Candidate]]:
    """Regress the artifacts out of the products. Return them, and the candidates that remain."""
    removed: list[Candidate] = []
    candidates = _find_candidates(problem)
    for _ in range(problem.parameters.max_artifact_passes):
        artifacts = [candidate for candidate in candidates if candidate.interpretation.artifact]
        if not artifacts:
            break
        weights = [candidate.program.weights for candidate in artifacts]
        artifacts = [artifacts[index] for index in select_distinct(weights, problem.parameters.max_overlap)]
        regress_out_scores(problem.products.grams, _build_artifact_weights(problem, artifacts))
        removed += artifacts
        candidates = _find_candidates(problem)
    return removed, candidates


def _build_artifact_weights(problem: _Problem, artifacts: Sequence[Candidate]) -> np.ndarray:
    """Return scores x columns: a batch's indicators, which remove it exactly, or else the program's weights."""
    column_count = problem.products.grams.shape[1]
    rows = []
    batches = set()
    for candidate in artifacts:
        artifact = candidate.interpretation.artifact
        if artifact and artifact.kind is ArtifactKind.BATCH:
            batches.add(artifact.source)
        else:
            rows.append(np.pad(candidate.program.weights, (0, column_count - len(candidate.program.weights))))
    for annotation, columns in problem.catalog.annotations:
        if annotation.name in batches:
            rows.extend(columns[:, None] == np.arange(-column_count, 0))
    return np.array(rows, dtype=np.float32)


def _add_agreement(problem: _Problem, candidates: Sequence[Candidate]) -> list[Candidate]:
    programs = [candidate.program for candidate in candidates]
    members = [candidate.members for candidate in candidates]
    results = measure_agreement(programs, members, problem.products, problem.selection, problem.parameters)
    return [
        candidate._replace(members=core, agreement=agreement)
        for candidate, (core, agreement) in zip(candidates, results, strict=True)
    ]


def _search_conditionally(
    problem: _Problem, marginal: Sequence[Candidate], artifacts: Sequence[Candidate]
) -> list[Candidate]:
    """Regress the trusted `marginal` comberons out, and return the candidates whose members are mostly new.

    A regression on a noisy score leaves a residue among that score's own genes, whether a comberon's or foreign cells'.
    """
    if not marginal:
        return []
    regress_out_scores(problem.products.grams, np.array([candidate.program.weights for candidate in marginal]))
    foreign = [
        candidate for candidate in artifacts if (artifact := candidate.interpretation.artifact) and artifact.is_foreign
    ]
    is_novel = ~np.any([candidate.members for candidate in (*marginal, *foreign)], axis=0)
    candidates = [item for item in _find_candidates(problem) if is_novel[item.members].sum() >= MIN_MEMBER_COUNT]
    return [
        candidate
        for candidate in _add_agreement(problem, candidates)
        if is_novel[candidate.members].mean() >= problem.parameters.min_novel_share
    ]
