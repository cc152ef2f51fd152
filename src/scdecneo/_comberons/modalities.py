"""Plan and run the comberon analyses of every modality of one call."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from .._io.exclusions import Exclusions
from .._io.input import Input
from .._io.modalities import prefix_errors_with_modality
from .._parallel.runner import Runner
from .engine import run_plans
from .memory_estimates import check_memory
from .plan import AnalysisOptions, AnalysisRequest, Planner, Skipped
from .result import Comberons


class ModalityJob[Key](NamedTuple):
    """The analyses to run in one modality."""

    inputs: Input
    exclusions: Exclusions
    requests: Mapping[Key, AnalysisRequest]


class ModalityAnalyses[Key](NamedTuple):
    """The results of one modality and its skipped analyses, under the keys of their requests."""

    planner: Planner
    results: dict[Key, Comberons]
    skipped: dict[Key, Skipped]


def analyze_modalities[Key](
    jobs: Mapping[str, ModalityJob[Key]],
    options: AnalysisOptions,
    runner: Runner,
    *,
    title: str,
    check_skipped: Callable[[str, Mapping[Key, Skipped]], object],
    skip_in_all_modalities: bool = False,
) -> dict[str, ModalityAnalyses[Key]]:
    """Plan all modalities and check their memory, and only then run them in order.

    `check_skipped(modality, skipped)` raises if too few analyses remain. It is called for each modality before the
    first run, and again after that modality's run. With `skip_in_all_modalities`, a key that is skipped in one modality
    is listed as skipped in all, and is not run in later ones.
    """
    planners = {}
    plans = {}
    skipped: dict[str, dict[Key, Skipped]] = {modality: {} for modality in jobs}

    def record_skipped(modality: str, entries: Mapping[Key, Skipped]) -> None:
        for affected_modality in jobs if skip_in_all_modalities else [modality]:
            skipped[affected_modality].update(entries)

    for modality, job in jobs.items():
        with prefix_errors_with_modality(modality):
            planners[modality] = Planner(job.inputs, options, job.exclusions)
            planned = planners[modality].build_plans(job.requests)
            check_memory(job.inputs, planned.plans.values(), runner)
        plans[modality] = planned.plans
        record_skipped(modality, planned.skipped)
    for modality in jobs:
        check_skipped(modality, skipped[modality])

    results = {}
    for modality, job in jobs.items():
        remaining_plans = {key: plan for key, plan in plans[modality].items() if key not in skipped[modality]}
        with prefix_errors_with_modality(modality):
            completed = run_plans(job.inputs, remaining_plans, runner, f"{title} {modality}".strip())
        results[modality] = completed.results
        record_skipped(modality, completed.skipped)
        check_skipped(modality, skipped[modality])
    return {modality: ModalityAnalyses(planners[modality], results[modality], skipped[modality]) for modality in jobs}
