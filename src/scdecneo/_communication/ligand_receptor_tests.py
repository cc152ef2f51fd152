"""Test single ligand-receptor pairs, and links between comberons, for each sender and receiver.

A pair's p-value is max(p_ligand, p_receptor), of the marker tests of the ligand in the sender and of the receptor in
the receiver: an intersection-union test (Berger 1982, Technometrics). A complex has its subunits' largest p-value.

Of N known pairs whose genes are analyzed, let K have their ligand in a comberon of the sender, n their receptor in a
comberon of the receiver, and k both. Under permutations of the receptors, k is a draw of X ~ Hypergeometric(N, K, n).
Since k is small, a link gets the mid-p-value (Lancaster 1961, Journal of the American Statistical Association):

    p = P(X > k) + P(X = k) / 2
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from .._comberons.parameters import Method
from .._comberons.result import Comberons
from .._comberons.target_cells import Target
from .._io.cells import is_cell_type
from .._io.input import Input
from .._io.names import GeneNames
from .._io.slides import SlideLayout
from .._parallel.runner import Runner
from .._parallel.scan import sum_cells
from .._stats.multiple_testing import adjust_pvalues, is_significant
from .._stats.sums import DETECTED, TOTAL
from .known_pairs import KnownPairs, Subunits
from .markers import compute_marker_pvalues
from .parameters import CommunicationThresholds

# Expression is reported as counts per this many.
_REPORTED_TOTAL = 10_000
_EPSILON = 1e-300
# The floor of `Method.min_fraction`, so that a gene that no cell has is never expressed.
_MIN_DETECTED_FRACTION = 1e-12


def count_contacts(
    layout: SlideLayout,
    senders: Sequence[Target],
    receivers: Sequence[Target],
    *,
    thresholds: CommunicationThresholds,
) -> pd.DataFrame:
    """Count the contacts of each sender and receiver. The column ``meet`` says whether they have enough."""
    cell_count = (layout.slides.codes >= 0).sum()
    rows = []
    for sender in senders:
        sender_contacts = layout.graph @ sender.cell_mask
        for receiver in receivers:
            observed = sender_contacts[receiver.cell_mask].sum()
            expected = sender_contacts.sum() * receiver.cell_mask.sum() / cell_count
            is_in_contact = observed >= max(thresholds.min_contacts, thresholds.min_contact_fraction * expected)
            rows.append((sender.name, receiver.name, int(observed), expected, is_in_contact))
    return pd.DataFrame(rows, columns=["sender", "receiver", "n_contacts", "expected", "meet"])


def get_contact_mask(table: pd.DataFrame, contacts: pd.DataFrame | None) -> np.ndarray:
    """Return the mask of the rows of `table` whose sender and receiver meet. Without `contacts`, all do."""
    if contacts is None:
        return np.ones(len(table), dtype=bool)
    pairs_in_contact = pd.MultiIndex.from_frame(contacts.query("meet")[["sender", "receiver"]])
    return np.asarray(pd.MultiIndex.from_frame(table[["sender", "receiver"]]).isin(pairs_in_contact))


class _Expression(NamedTuple):
    """The ligand or the receptor of each known pair, in one cell type. A complex has its subunits' minimum."""

    mean: np.ndarray
    detected_fraction: np.ndarray
    # The type's mean over the sum of all types' means.
    specificity: np.ndarray
    # The maximum over the subunits.
    pvalue: np.ndarray


class CellTypePseudobulk:
    """The sums of the known pairs' genes for every cell type and donor, from one pass over the matrix."""

    def __init__(
        self, inputs: Input, known_pairs: KnownPairs, requested_labels: Sequence[str], method: Method, runner: Runner
    ) -> None:
        self.pairs = known_pairs.drop_incomplete_pairs()
        self.method = method
        self.gene_labels = inputs.genes.labels
        self.gene_indices = np.unique(np.concatenate([*self.pairs.ligands, *self.pairs.receptors]))
        labels = inputs.get_labels(requested_labels)
        self.cell_types = labels.categories

        # A stratum is a combination of cell type and donor that has cells.
        is_usable = (labels.codes >= 0) & (inputs.donors.codes >= 0) & (inputs.samples.codes >= 0)
        shape = (len(labels.categories), len(inputs.donors.categories))
        flat_indices = np.ravel_multi_index((labels.codes[is_usable], inputs.donors.codes[is_usable]), shape)
        strata, usable_codes, stratum_sizes = np.unique(flat_indices, return_inverse=True, return_counts=True)
        stratum_codes = np.full(len(labels), -1)
        stratum_codes[is_usable] = usable_codes
        stratum_sums = sum_cells(inputs, stratum_codes, "shares", method.target_sum, runner)

        # Types x donors, and types x donors x genes x (detected, total, squares).
        self.cell_counts = np.zeros(shape)
        self.cell_counts.flat[strata] = stratum_sizes
        self.sums = np.zeros((*shape, len(self.gene_indices), 3))
        self.sums[np.unravel_index(strata, shape)] = stratum_sums[:, self.gene_indices]

    def build_pair_table(
        self,
        senders: Sequence[Target],
        receivers: Sequence[Target],
        mapped_pairs: pd.DataFrame | None,
        contacts: pd.DataFrame | None,
    ) -> pd.DataFrame:
        """Return the pairs that both types express or that are in `mapped_pairs`, ranked per sender and receiver."""
        table = self._score_pairs(senders, receivers, mapped_pairs)
        table = _rank_pairs(table[get_contact_mask(table, contacts)])
        if mapped_pairs is not None:
            table = table.merge(mapped_pairs, "left", ["sender", "receiver", "pair"])
            table["in_region"] = table["region"] == 0
            index_columns = ["region", "ligand_place", "receptor_place"]
            table[index_columns] = table[index_columns].astype(float).fillna(-1).astype(int)
        pair_indices = table["pair"].to_numpy()
        table.insert(2, "ligand", _join_subunits(self.pairs.ligands, self.gene_labels, "_")[pair_indices])
        table.insert(3, "receptor", _join_subunits(self.pairs.receptors, self.gene_labels, "_")[pair_indices])
        table["label"] = _format_pair_labels(self.pairs, self.gene_labels)[pair_indices]
        return table.drop(columns=["pair", "map"]).reset_index(drop=True)

    def _score_pairs(
        self, senders: Sequence[Target], receivers: Sequence[Target], mapped_pairs: pd.DataFrame | None
    ) -> pd.DataFrame:
        """Return the pairs of each sender and receiver, which ``map`` numbers. Unexpressed pairs have no p-value."""
        ligands = {sender.name: self._summarize_expression(sender, self.pairs.ligands) for sender in senders}
        receptors = {
            receiver.name: self._summarize_expression(receiver, self.pairs.receptors) for receiver in receivers
        }
        pairs_by_map = {} if mapped_pairs is None else dict(iter(mapped_pairs.groupby(["sender", "receiver"])["pair"]))
        tables: list[pd.DataFrame] = []
        for (sender, ligand), (receiver, receptor) in product(ligands.items(), receptors.items()):
            fraction = np.minimum(ligand.detected_fraction, receptor.detected_fraction)
            is_expressed = fraction >= max(self.method.min_fraction, _MIN_DETECTED_FRACTION)
            # Both sides must be markers: a sender's marker is no finding if every cell type has its receptor.
            pvalue = np.where(is_expressed, np.maximum(ligand.pvalue, receptor.pvalue), np.nan)
            reason = np.select(
                [~is_expressed, np.isnan(pvalue)],
                ["the ligand or the receptor is in too few cells", "there are no other cells to compare with"],
                "",
            )
            indices = np.union1d(np.flatnonzero(is_expressed), pairs_by_map.get((sender, receiver), np.zeros(0, int)))
            columns = {
                "sender": sender,
                "receiver": receiver,
                "pair": indices,
                "map": len(tables),
                "expression": np.sqrt(ligand.mean * receptor.mean)[indices],
                "fraction": fraction[indices],
                "specificity": np.sqrt(ligand.specificity * receptor.specificity)[indices],
                "pvalue": pvalue[indices],
                "reason": reason[indices],
            }
            tables.append(pd.DataFrame(columns))
        return pd.concat(tables, ignore_index=True)

    def _summarize_expression(self, target: Target, pair_subunits: list[Subunits]) -> _Expression:
        """Describe one side of every pair in the cells of `target`."""
        is_target = self.cell_types.isin(target.group) | (target.group == ["all"])
        target_sums = self.sums[is_target].sum(axis=0)
        target_sizes = self.cell_counts[is_target].sum(axis=0)
        other_sums = self.sums[~is_target].sum(axis=0)
        other_sizes = self.cell_counts[~is_target].sum(axis=0)
        pvalue = compute_marker_pvalues(target_sums, other_sums, target_sizes, other_sizes)
        detected_fraction = target_sums[:, :, DETECTED].sum(axis=0) / max(target_sizes.sum(), 1)
        mean = target_sums[:, :, TOTAL].sum(axis=0) / max(target_sizes.sum(), 1)

        type_sizes = self.cell_counts.sum(axis=1)
        is_reference = (
            ~is_target & self.cell_types.map(is_cell_type).to_numpy(bool) & (type_sizes >= self.method.min_cells)
        )
        reference_means = self.sums[is_reference, :, :, TOTAL].sum(axis=1) / type_sizes[is_reference, None]
        specificity = mean / np.maximum(mean + reference_means.sum(axis=0), _EPSILON)

        subunit_genes, offsets = _flatten_subunits(pair_subunits)
        indices = self.gene_indices.searchsorted(subunit_genes)
        return _Expression(
            mean=np.minimum.reduceat(_REPORTED_TOTAL * mean[indices], offsets),
            detected_fraction=np.minimum.reduceat(detected_fraction[indices], offsets),
            specificity=np.minimum.reduceat(specificity[indices], offsets),
            pvalue=np.maximum.reduceat(pvalue[indices], offsets),
        )


def _rank_pairs(table: pd.DataFrame) -> pd.DataFrame:
    """Adjust the p-values that are not missing, and rank each map's pairs: significant, then tested, by specificity."""
    is_tested = table["pvalue"].notna()
    table = table.assign(qvalue=adjust_pvalues(table["pvalue"]), tested=is_tested)
    table["significant"] = is_significant(table["qvalue"])
    sort_columns = ["map", "significant", "tested", "specificity"]
    table = table.sort_values(sort_columns, ascending=[True, False, False, False], kind="stable")
    table["rank"] = table.groupby("map").cumcount() + 1
    return table.drop(columns="tested")


class _PairMembership(NamedTuple):
    """Masks over the known pairs, for the ligands of one sender or the receptors of one receiver."""

    comberons: Comberons
    # Whether all subunits were analyzed.
    is_analyzed: np.ndarray
    # For each trusted comberon, by its number: whether all subunits were analyzed and one is a member.
    is_member: dict[int, np.ndarray]

    def get_gene_labels(self, comberon: int) -> list[str]:
        """Return the members of one comberon."""
        return list(self.comberons.genes.labels[self.comberons.get_gene_indices(comberon)].tolist())


class _Link(NamedTuple):
    """One ligand comberon and one receptor comberon. The fields up to `n_pairs` are columns of the stored table."""

    sender: str
    receiver: str
    ligand_comberon: int
    receptor_comberon: int
    ligands: list[str]
    receptors: list[str]
    pairs: list[str]
    # k, N, K and n of the hypergeometric test.
    n_pairs: int
    analyzed_pair_count: int
    ligand_pair_count: int
    receptor_pair_count: int


def link_comberons(
    senders: Sequence[Comberons],
    receivers: Sequence[Comberons],
    pairs: KnownPairs,
    inputs: Input,
    contacts: pd.DataFrame | None = None,
    *,
    thresholds: CommunicationThresholds,
) -> pd.DataFrame:
    """Test each trusted ligand comberon against each trusted receptor comberon, by the known pairs between them."""
    pair_labels = _format_pair_labels(pairs, inputs.genes.labels)
    sender_memberships = [_find_pair_membership(sender, pairs.ligands, inputs.genes) for sender in senders]
    receiver_memberships = [_find_pair_membership(receiver, pairs.receptors, inputs.genes) for receiver in receivers]
    links = []
    for sender, receiver in product(sender_memberships, receiver_memberships):
        links += _count_links(sender, receiver, pair_labels)
    table = pd.DataFrame(links, columns=_Link._fields)
    table = table[get_contact_mask(table, contacts)]

    observed = table["n_pairs"].to_numpy(int)
    analyzed_count = table.pop("analyzed_pair_count").to_numpy(int)
    ligand_count = table.pop("ligand_pair_count").to_numpy(int)
    receptor_count = table.pop("receptor_pair_count").to_numpy(int)
    null_parameters = (analyzed_count, ligand_count, receptor_count)
    pvalue = stats.hypergeom.sf(observed, *null_parameters) + stats.hypergeom.pmf(observed, *null_parameters) / 2
    qvalue = adjust_pvalues(pvalue)
    table = table.assign(
        expected=ligand_count * receptor_count / analyzed_count,
        pvalue=pvalue,
        qvalue=qvalue,
        significant=is_significant(qvalue, observed >= thresholds.min_link_pairs),
    )
    return table.sort_values("pvalue", kind="stable", ignore_index=True)


def _find_pair_membership(comberons: Comberons, pair_subunits: list[Subunits], genes: GeneNames) -> _PairMembership:
    leaf_by_gene = np.full(len(genes.names), -1)
    leaf_by_gene[genes.locate(comberons.genes.names)] = np.arange(len(comberons.genes.names))
    subunit_genes, offsets = _flatten_subunits(pair_subunits)
    leaves = leaf_by_gene[subunit_genes]
    is_analyzed = np.logical_and.reduceat(leaves >= 0, offsets)
    is_member = {}
    for comberon, leaf_mask in zip(comberons.combinations.trusted, comberons.combinations.in_trusted, strict=True):
        is_member[comberon] = is_analyzed & np.logical_or.reduceat(leaf_mask[leaves], offsets)
    return _PairMembership(comberons, is_analyzed, is_member)


def _count_links(sender: _PairMembership, receiver: _PairMembership, pair_labels: np.ndarray) -> list[_Link]:
    is_analyzed = sender.is_analyzed & receiver.is_analyzed
    links = []
    for ligand_comberon, has_ligand in sender.is_member.items():
        for receptor_comberon, has_receptor in receiver.is_member.items():
            linking_pairs = pair_labels[has_ligand & has_receptor].tolist()
            link = _Link(
                sender=sender.comberons.name,
                receiver=receiver.comberons.name,
                ligand_comberon=ligand_comberon,
                receptor_comberon=receptor_comberon,
                ligands=sender.get_gene_labels(ligand_comberon),
                receptors=receiver.get_gene_labels(receptor_comberon),
                pairs=linking_pairs,
                n_pairs=len(linking_pairs),
                analyzed_pair_count=max(is_analyzed.sum(), 1),
                ligand_pair_count=(has_ligand & is_analyzed).sum(),
                receptor_pair_count=(has_receptor & is_analyzed).sum(),
            )
            links.append(link)
    return links


def _flatten_subunits(pair_subunits: list[Subunits]) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenated subunits, and the offset of each pair in them, for `ufunc.reduceat`."""
    return np.concatenate(pair_subunits), np.cumsum([0, *map(len, pair_subunits[:-1])])


def _join_subunits(pair_subunits: list[Subunits], gene_labels: np.ndarray, separator: str) -> np.ndarray:
    return np.array([separator.join(gene_labels[list(subunits)]) for subunits in pair_subunits], dtype=object)


def _format_pair_labels(pairs: KnownPairs, gene_labels: np.ndarray) -> np.ndarray:
    """Return each pair's label, as in "A → B+C"."""
    return _join_subunits(pairs.ligands, gene_labels, "+") + " → " + _join_subunits(pairs.receptors, gene_labels, "+")
