"""The choice among overlapping candidates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .artifacts import Artifact
from .interpretation import Interpretation
from .parameters import DiscoveryParameters
from .replication import Agreement
from .search import Program

# A combination has at least two genes.
MIN_MEMBER_COUNT = 2


class Candidate(NamedTuple):
    """A program with its mask of `members` among the modeled genes of interest."""

    program: Program
    members: np.ndarray
    interpretation: Interpretation
    agreement: Agreement = Agreement(np.nan, np.nan)


def compute_dice(first: np.ndarray, second: np.ndarray) -> float:
    """Return the Dice index of two masks."""
    return float(2 * (first & second).sum() / max(first.sum() + second.sum(), 1))


def is_replicated(candidate: Candidate, parameters: DiscoveryParameters) -> bool:
    """Return whether a candidate is no artifact, and both halves of the donors recover its members."""
    return (
        candidate.interpretation.artifact is None
        and candidate.members.sum() >= MIN_MEMBER_COUNT
        and candidate.agreement.replication >= parameters.min_replication
    )


def drop_duplicates(
    candidates: Sequence[Candidate], accepted: Sequence[Candidate], parameters: DiscoveryParameters
) -> list[Candidate]:
    """Return the candidates with enough members that repeat neither an `accepted` one nor an earlier one."""
    distinct: list[Candidate] = []
    for candidate in candidates:
        overlaps = [compute_dice(candidate.members, other.members) for other in (*accepted, *distinct)]
        if candidate.members.sum() >= MIN_MEMBER_COUNT and max(overlaps, default=0) < parameters.max_overlap:
            distinct.append(candidate)
    return distinct


def select_trusted(
    candidates: Sequence[Candidate], accepted: Sequence[Candidate], parameters: DiscoveryParameters
) -> list[Candidate]:
    """Return the replicated candidates. Of the resolutions of one program, the one that donors agree on best stays."""
    replicated = [candidate for candidate in candidates if is_replicated(candidate, parameters)]
    replicated.sort(key=lambda candidate: -candidate.agreement.replication * candidate.agreement.stability)
    trusted: list[Candidate] = []
    for candidate in replicated:
        earlier = [*accepted, *trusted]
        trusted += drop_duplicates([_resolve_overlaps(candidate, earlier, parameters)], earlier, parameters)
    return trusted


def _resolve_overlaps(candidate: Candidate, earlier: Sequence[Candidate], parameters: DiscoveryParameters) -> Candidate:
    """Where two different programs have much the same members, drop those that follow the earlier one more closely.

    Correlated programs, such as arterial identity and the response to interferon, share widely expressed genes.
    """
    members = candidate.members
    for other in earlier:
        is_different = candidate.program.weights @ other.program.weights < parameters.max_overlap
        if is_different and compute_dice(members, other.members) >= parameters.max_overlap:
            is_closer = (other.program.correlation > candidate.program.correlation)[: len(members)]
            members = members & ~(other.members & is_closer)
    return candidate._replace(members=members)


def select_untrusted(
    candidates: Sequence[Candidate], accepted: Sequence[Candidate], parameters: DiscoveryParameters
) -> list[Candidate]:
    """Return the first candidate of each artifact, and the programs that reach half of `min_replication`.

    The rest are coincidences in a few cells, of which an atlas has dozens.
    """
    by_artifact: dict[Artifact, Candidate] = {}
    programs = []
    for candidate in drop_duplicates(candidates, accepted, parameters):
        if candidate.interpretation.artifact:
            by_artifact.setdefault(candidate.interpretation.artifact, candidate)
        elif candidate.agreement.replication >= parameters.min_replication / 2:
            programs.append(candidate)
    return [*programs, *_assign_genes_to_artifacts(list(by_artifact.values()))]


def _assign_genes_to_artifacts(artifacts: Sequence[Candidate]) -> list[Candidate]:
    """Keep each gene in the one of `artifacts` that it follows most closely, so that it has one explanation."""
    if not artifacts:
        return []
    correlations = [np.where(item.members, item.program.correlation[: len(item.members)], -1) for item in artifacts]
    closest = np.argmax(correlations, axis=0)
    assigned = [item._replace(members=item.members & (closest == index)) for index, item in enumerate(artifacts)]
    return [item for item in assigned if item.members.sum() >= MIN_MEMBER_COUNT]


def find_parent(members: np.ndarray, trusted: dict[int, Candidate]) -> int:
    """Return the number of the larger trusted comberon that holds the largest majority of `members`, or -1."""
    size = members.sum()
    shared = {
        number: (members & other.members).sum() for number, other in trusted.items() if other.members.sum() > size
    }
    return max((number for number in shared if shared[number] > size / 2), key=shared.__getitem__, default=-1)
