"""The reasons for which a program is not biology of the target cells."""

from enum import Enum
from typing import NamedTuple


class ArtifactKind(Enum):
    """The kinds of artifact. Each value is the template of the text that tables show."""

    DOUBLETS = "doublets with {source}"
    AMBIENT_RNA = "ambient RNA or stray cells from {source}"
    SPILLOVER = "leak from neighbouring {source}"
    BATCH = "the batch in column {source!r}"
    STRESS = "{source}"
    DAMAGE = "damaged cells ({source})"


class Artifact(NamedTuple):
    """An artifact and its source: a cell type, a lineage, a signature or a column of `.obs`."""

    kind: ArtifactKind
    source: str

    @property
    def is_foreign(self) -> bool:
        """Whether the molecules are those of another cell type."""
        return self.kind in (ArtifactKind.DOUBLETS, ArtifactKind.AMBIENT_RNA, ArtifactKind.SPILLOVER)


def format_artifact(artifact: Artifact | None) -> str:
    """Return the value of the ``artifact`` column, which is empty for None."""
    return "" if artifact is None else artifact.kind.value.format(source=artifact.source)
