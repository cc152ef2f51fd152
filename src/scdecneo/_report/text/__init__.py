"""All prose about results. Nothing here imports matplotlib, since `tl` logs its headlines from here."""

from typing import Any

from ..._comberons.result import Comberons
from ..._comberons.species.homologs import Homologs
from ..._comberons.species.result import SpeciesComparison
from ..._comberons.tissue_result import TissueComberons
from ..._comberons.validation.comparison_result import ComparedResults, SplitValidation
from ..._comberons.validation.result import Enrichment, PermutationTest, ProximityTest, RecurrentPeaks
from ..._comberons.validation.score_result import CellScores
from ..._communication.result import Communication
from ..._conditions.result import ComparedGroups
from ..._doublets.composition.result import DoubletPairs
from ..._doublets.decomposition.evaluation_result import Evaluation
from ..._doublets.decomposition.result import Decomposition
from ..._doublets.genes.result import NeighborGenes
from ..._doublets.simulation_result import SimulatedDoublets
from ..._io.result import Result
from ..._targets.result import TargetCombinations
from .base import ResultText
from .comberons import ComberonsText, TissueText
from .communication import CommunicationText
from .conditions import ComparedGroupsText
from .doublets import DecompositionText, DoubletPairsText, EvaluationText, SimulatedDoubletsText
from .neighbor_genes import NeighborGenesText
from .species import HomologsText, SpeciesComparisonText
from .targets import TargetCombinationsText
from .validation import (
    CellScoresText,
    ComparedResultsText,
    EnrichmentText,
    PermutationTestText,
    ProximityTestText,
    RecurrentPeaksText,
    SplitValidationText,
)

# In the order of the report.
TEXT_BY_RESULT_TYPE: dict[type[Result], type[ResultText[Any]]] = {
    Homologs: HomologsText,
    TissueComberons: TissueText,
    Comberons: ComberonsText,
    SpeciesComparison: SpeciesComparisonText,
    CellScores: CellScoresText,
    RecurrentPeaks: RecurrentPeaksText,
    PermutationTest: PermutationTestText,
    ProximityTest: ProximityTestText,
    SplitValidation: SplitValidationText,
    ComparedResults: ComparedResultsText,
    ComparedGroups: ComparedGroupsText,
    Communication: CommunicationText,
    TargetCombinations: TargetCombinationsText,
    Enrichment: EnrichmentText,
    SimulatedDoublets: SimulatedDoubletsText,
    Decomposition: DecompositionText,
    NeighborGenes: NeighborGenesText,
    DoubletPairs: DoubletPairsText,
    Evaluation: EvaluationText,
}


def describe_result(result: Result) -> ResultText[Any]:
    """Return the text of `result`."""
    return TEXT_BY_RESULT_TYPE[type(result)](result)


def format_headline(result: Result) -> str:
    """Return the finding of `result`, for one line of the log."""
    return describe_result(result).headline
