"""The role that the name of a column of `.obs` suggests. A name only nominates; `design.py` checks the structure."""

import re
from collections.abc import Iterable
from enum import Enum, auto

from .._checks import normalize_column_name


class Role(Enum):
    """What a column may describe."""

    # An individual.
    DONOR = auto()
    # A label that demultiplexing gave each cell. Another pool may reuse it for another donor.
    HASHTAG = auto()
    # Material from one donor.
    SAMPLE = auto()
    # What was loaded or stored together, which is one sample unless donors were pooled.
    POOL = auto()
    # A repeat of an experiment, whose numbers the conditions may share.
    REPLICATE = auto()
    # Where and how cells were processed.
    BATCH = auto()
    # What was done to a sample, or where it was taken.
    CONDITION = auto()
    # A piece of tissue with coordinates of its own.
    SECTION = auto()
    # An imaged area, which has coordinates of its own unless the areas were stitched.
    FIELD_OF_VIEW = auto()
    # A property of donors that does not identify them.
    ATTRIBUTE = auto()
    # A property of single cells.
    CELL = auto()
    UNKNOWN = auto()


# Whole names, in order of preference within a role. `donor_age` must not match, so only `_SUFFIXES` may follow.
_NAMES = {
    Role.DONOR: "donor patient subject individual participant animal mouse",
    Role.HASHTAG: "hash hashtag hto htomax htoclassification multi multiclassification sampletag cmo",
    Role.SAMPLE: "sample",
    Role.POOL: "origident",
    Role.REPLICATE: "replicate",
    Role.BATCH: "batch assay suspensiontype chemistry plate run lane library channel pool flowcell",
    Role.CONDITION: "tissue condition treatment stim stimulation genotype disease timepoint time day",
    Role.SECTION: "slide section slice core tmacore",
    Role.FIELD_OF_VIEW: "image roi fov fieldofview",
}
_SUFFIXES = ("", "id", "name", "uuid", "barcode", "number", "label")
_ROLE_BY_NAME = {
    name + suffix: role for role, names in _NAMES.items() for name in names.split() for suffix in _SUFFIXES
}
_PREFERENCE = {name: index for index, name in enumerate(_ROLE_BY_NAME)}

# Words anywhere in a name, for the roles that identify nobody. The first match counts.
_WORD_PATTERNS = {
    Role.CELL: re.compile(
        r"(cell|sub)?(types?|states?|class|sets?)|(sub)?clust.*|leiden.*|louvain.*|res|snn|annot.*|labels?|phase|cycle"
        r"|lineage|zone|niche|predicted|doublets?|scrublet|scores?|qc|counts?|genes|features?|ncount|nfeature|umis?"
    ),
    Role.CONDITION: re.compile(
        r"treat(ed|ments?)?|stim(ulated|ulation|ulus)?|conditions?|drugs?|dose|dosage|compound|perturbation|arm"
        r"|infect(ed|ion)|exposure|diet|genotype|timepoint|days?|hours?|weeks?"
    ),
    Role.ATTRIBUTE: re.compile(
        r"sex|gender|age|bmi|race|ethnicity|ancestry|smok.*|stage|grade|diagnosis|status|disease|tissue|organ|region"
        r"|location|site|cent(er|re)|study|cohort|dataset|date|strain|organism|species|ontology|technology|protocol"
    ),
}


def get_role(column: str) -> Role:
    """Return the role that the name `column` suggests, in any letter case and punctuation."""
    if (role := _ROLE_BY_NAME.get(normalize_column_name(column))) is not None:
        return role
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", column)]
    for role, pattern in _WORD_PATTERNS.items():
        if any(pattern.fullmatch(word) for word in words):
            return role
    return Role.UNKNOWN


def find_columns(columns: Iterable[object], *roles: Role) -> list[str]:
    """Return the `columns` with one of `roles`, in the order of `roles` and then of preference."""

    def get_rank(column: str) -> tuple[int, int, bool]:
        preference = _PREFERENCE.get(normalize_column_name(column), len(_PREFERENCE))
        return roles.index(get_role(column)), preference, not column.islower()

    return sorted((column for column in columns if isinstance(column, str) and get_role(column) in roles), key=get_rank)
