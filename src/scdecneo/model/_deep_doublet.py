"""The model that users train, save and apply."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.sparse import csr_array

from .. import _log
from .._checks import require_choice
from .._docs import document_shared_parameters
from .._doublets.decomposition.result import build_match_table
from .._doublets.decomposition.scores import SparseScores
from .._doublets.inputs import Doublets, read_singlets, select_cells
from .._doublets.profiles import fit_profiles
from .._io.cells import Label
from .._io.exclusions import Exclusions
from .._io.input import InputArguments, Rng, resolve_input, resolve_seed
from .._io.names import GeneNames
from .._parallel.threads import split_range
from .._stats.counts import DOUBLETS_PER_BLOCK, compute_depths
from .._text import format_argument
from ._networks import build_network
from ._presets import PRESETS
from ._saved_model import SavedModel, export_weights, import_weights, read_model, write_model
from ._training import TrainedNetwork, create_training_plan

# Data with a smaller fraction of the model's genes is rejected.
_MIN_GENE_OVERLAP = 0.8


@document_shared_parameters
class DeepDoublet:
    """A network that scores, for each doublet, every singlet of each partner.

    Parameters
    ----------
    {partners}
    {doublets}
    preset
        ``"default"``, or ``"paper"`` for the published networks and training, which need a GPU or hours.
    {counts}
    {rng}

    Attributes
    ----------
    partners
        The partners' labels.
    singlets
        The names of each partner's singlets, in the order of the network's outputs.
    preset
        The preset's name.

    Examples
    --------
    >>> model = sd.model.DeepDoublet(adata, "cell_type", ["hepatocyte", "LEC"]).train()
    >>> model.save("liver.pt")
    >>> sd.tl.deep_doublet(adata, "cell_type", ["hepatocyte", "LEC"], model="liver.pt")
    """

    def __init__(
        self,
        adata: AnnData,
        groupby: str | None = None,
        partners: Sequence[Label] | None = None,
        *,
        doublets: Doublets | None = None,
        preset: str = "default",
        layer: str | None = None,
        use_raw: bool | None = None,
        gene_symbols: str | None = None,
        rng: Rng = 0,
    ) -> None:
        require_choice("preset", preset, PRESETS)
        inputs = resolve_input(
            adata,
            InputArguments(
                groupby=groupby,
                layer=layer,
                use_raw=use_raw,
                gene_symbols=gene_symbols,
                requires_counts=True,
                uses_samples=False,
            ),
        )
        selection = select_cells(inputs, partners, doublets, Exclusions())
        singlets = read_singlets(inputs, selection)
        self.preset = preset
        self.partners = selection.partners
        self.singlets = singlets.names
        # Each partner's singlets x genes counts, or None in a loaded model.
        self._counts: list[csr_array] | None = singlets.counts
        self._gene_names = inputs.genes.unique_labels
        self._seed = int(np.random.default_rng(resolve_seed(rng)).integers(2**62))
        self._network: TrainedNetwork | None = None

    def __repr__(self) -> str:
        sizes = ", ".join(f"{len(names):,} {label}" for label, names in zip(self.partners, self.singlets, strict=True))
        state = "untrained" if self._network is None else f"trained for {len(self._network.history)} epochs"
        return f"DeepDoublet({sizes}; preset {self.preset!r}, {state})"

    @property
    def genes(self) -> pd.Index:
        """The genes that the trained network reads."""
        return self._gene_names[self._get_network().gene_indices]

    @property
    def history(self) -> pd.DataFrame:
        """Training and validation loss, and each partner's validation accuracy, per epoch."""
        return pd.DataFrame(self._get_network().history)

    def train(
        self,
        *,
        max_epochs: int | None = None,
        doublets_per_epoch: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        early_stopping: bool | None = None,
        **trainer_kwargs: Any,
    ) -> Self:
        """Train from new weights, on one GPU if there is one. If it is interrupted, the model stays as it was.

        Parameters
        ----------
        max_epochs
            The maximum number of epochs: 12 by default, 20 in the paper's preset.
        doublets_per_epoch
            Artificial doublets per epoch: 12,800 new ones by default, the same 400,000 in the paper's preset.
        batch_size
            Doublets per step: 256 by default, 4,096 in the paper's preset.
        learning_rate
            Adam's (peak) learning rate: 0.003 by default, 0.001 in the paper's preset.
        early_stopping
            Whether to stop after three epochs without a lower validation loss. Off in the paper's preset.
        **trainer_kwargs
            Passed to Lightning's ``Trainer``, as in ``accelerator="cpu"``.

        Returns
        -------
        The model itself.
        """
        if self._counts is None:
            raise ValueError("A loaded model holds no singlets to train on. Make a new `DeepDoublet(adata, ...)`.")
        options = {
            "max_epochs": max_epochs,
            "doublets_per_epoch": doublets_per_epoch,
            "batch_size": batch_size,
            "learning_rate": learning_rate,
            "early_stopping": early_stopping,
            **trainer_kwargs,
        }
        singlet_counts = [len(names) for names in self.singlets]
        plan = create_training_plan(self.preset, len(self._gene_names), singlet_counts, options)
        self._network = plan.train_network(self._counts, fit_profiles(self._counts), np.random.default_rng(self._seed))
        return self

    @document_shared_parameters
    def predict(
        self, adata: AnnData, *, layer: str | None = None, use_raw: bool | None = None, gene_symbols: str | None = None
    ) -> pd.DataFrame:
        """Return the best singlet of each partner for every cell, whether or not that cell is such a doublet.

        :func:`scdecneo.tl.deep_doublet` also checks that the partners explain each doublet.

        Parameters
        ----------
        adata
            Raw counts of doublets. Genes are matched by name.
        {counts}

        Returns
        -------
        One row per cell, with ``cell_1``, ``score_1``, ``cell_2``, ``score_2`` and so on; missing for empty cells.
        """
        inputs = resolve_input(
            adata,
            InputArguments(
                layer=layer,
                use_raw=use_raw,
                gene_symbols=gene_symbols,
                requires_counts=True,
                uses_labels=False,
                uses_samples=False,
            ),
        )
        network = self._align_network(inputs.genes)
        nonempty_masks = []
        blocks = []
        for chunk in inputs.matrix.get_row_blocks():
            is_nonempty = compute_depths(chunk) > 0
            nonempty_masks.append(is_nonempty)
            chunk = chunk[is_nonempty]
            for rows in split_range(chunk.shape[0], DOUBLETS_PER_BLOCK):
                blocks.append([SparseScores.from_dense(scores) for scores in network.score_doublets(chunk[rows])])
        partner_scores = [SparseScores.concatenate(partner_blocks) for partner_blocks in zip(*blocks, strict=True)]
        return build_match_table(inputs.adata.obs_names, np.concatenate(nonempty_masks), self.singlets, partner_scores)

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the trained model as one file of tensors and plain values.

        Parameters
        ----------
        path
            The file to write.
        overwrite
            Whether to replace an existing file.
        """
        trained = self._get_network()
        target = Path(path).expanduser()
        if target.exists() and not overwrite:
            raise FileExistsError(
                f"{target} exists. Pass {format_argument('overwrite', True)}, or choose another name."
            )
        if not target.parent.is_dir():
            raise FileNotFoundError(f"There is no directory {target.parent}. Create it first.")
        saved = SavedModel(
            preset=str(self.preset),
            partners=self.partners,
            singlet_names=[[str(name) for name in names] for names in self.singlets],
            gene_names=[str(name) for name in self.genes],
            ranks=trained.ranks,
            history=trained.history,
            weights=export_weights(trained.network),
        )
        write_model(saved, target)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a saved model. No code in the file is run.

        Parameters
        ----------
        path
            A file written by :meth:`save`.

        Returns
        -------
        The model, ready to predict.
        """
        saved = read_model(path)
        gene_count = len(saved.gene_names)
        network = build_network(saved.preset, gene_count, [len(names) for names in saved.singlet_names], saved.ranks)
        import_weights(network, saved.weights)

        model = cls.__new__(cls)
        model.preset = saved.preset
        model.partners = saved.partners
        model.singlets = [pd.Index(names, dtype=object) for names in saved.singlet_names]
        model._counts = None
        model._gene_names = pd.Index(saved.gene_names, dtype=object)
        model._network = TrainedNetwork(
            network=network.eval(), gene_indices=np.arange(gene_count), ranks=saved.ranks, history=saved.history
        )
        return model

    def _get_network(self) -> TrainedNetwork:
        if self._network is None:
            raise ValueError("The model is not trained yet. Call `.train()` first.")
        return self._network

    def _align_network(self, data_genes: GeneNames) -> TrainedNetwork:
        """Return the network, set up to read counts whose columns are `data_genes`."""
        gene_indices = data_genes.locate_exact(self.genes)
        present_count = int((gene_indices >= 0).sum())
        overlap = f"{present_count:,} of the model's {len(gene_indices):,} genes are in the data"
        if present_count < _MIN_GENE_OVERLAP * len(gene_indices):
            raise ValueError(
                f"Only {overlap}. The model's are named like {self.genes[0]!r} and the data's like "
                f"{data_genes.names[0]!r}. Use the same species and kind of gene names, with all genes kept, or train "
                "a new model."
            )
        if present_count < len(gene_indices):
            _log.warning(f"{overlap}; the others count as not detected.")
        return replace(self._get_network(), gene_indices=gene_indices)
