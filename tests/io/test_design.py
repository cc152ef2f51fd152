"""The study design that is resolved from `.obs`."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from hypothesis import given, settings
from hypothesis import strategies as st

from scdecneo._io.cells import get_label_order
from scdecneo._io.column_roles import Role, get_role
from scdecneo._io.design import resolve_design

CELLS_PER_SAMPLE = 120
USUAL_NAMES = {
    "donor": ["donor", "Patient_ID", "mouse"],
    "sample": ["sample", "Sample.ID"],
    "lane": ["lane", "orig.ident", "batch", "library_id"],
}
ARBITRARY_NAMES = {"donor": "who", "sample": "tube", "lane": "gem"}


def simulate_obs(seed, donor_count, pairing, processing):
    """Return the true donor, sample, lane and condition of each cell, with columns that identify nobody."""
    rng = np.random.default_rng(seed)
    paired_count = {"none": 0, "partial": 3, "full": donor_count}[pairing]
    samples = [
        (donor, condition)
        for donor in range(donor_count)
        for condition in ((0, 1) if donor < paired_count else (donor % 2,))
    ]
    donor, condition = np.repeat(samples, CELLS_PER_SAMPLE, axis=0).T
    sample = np.repeat(np.arange(len(samples)), CELLS_PER_SAMPLE)
    draw = rng.integers(3, size=len(sample))
    lanes = {
        "one lane per sample": sample,
        "lanes within samples": 3 * sample + draw,
        "one pool": draw,
        "two pools": 3 * (donor >= donor_count // 2) + draw,
        "a lane per condition": condition,
        "lanes within conditions": 3 * condition + draw,
        "a lane per pool": donor // 2,
    }
    cell_type = rng.integers(3, size=len(sample))
    columns = {
        "donor": donor,
        "sample": sample,
        "lane": lanes[processing],
        "condition": condition,
        "cell_type": cell_type,
        "sex": donor % 3 == 0,
        "k": 2 * cell_type + rng.integers(2, size=len(sample)),
        "coin": rng.integers(2, size=len(sample)),
    }
    return pd.DataFrame(columns).astype(str).rename(index=str)


def resolve(obs, **arguments):
    return resolve_design(AnnData(obs=obs), labels=pd.Categorical(obs["cell_type"]), **arguments)


def assert_same_groups(actual, expected):
    np.testing.assert_array_equal(pd.factorize(actual)[0], pd.factorize(expected)[0])


@settings(max_examples=400)
@given(
    seed=st.integers(0, 1000),
    donor_count=st.sampled_from([6, 8]),
    pairing=st.sampled_from(["none", "partial", "full"]),
    processing=st.sampled_from(
        [
            "one lane per sample",
            "lanes within samples",
            "one pool",
            "two pools",
            "a lane per condition",
            "lanes within conditions",
            "a lane per pool",
        ]
    ),
    names=st.fixed_dictionaries(
        {
            role: st.sampled_from(
                [*USUAL_NAMES[role], *[ARBITRARY_NAMES[role]] * 3, *([None] if role != "donor" else [])]
            )
            for role in USUAL_NAMES
        }
    ),
    gap=st.sampled_from(["no gap", None, "unassigned", "Negative", "NA"]),
)
def test_a_design_gives_the_true_donors_or_an_error_with_their_column(
    seed, donor_count, pairing, processing, names, gap
):
    obs = simulate_obs(seed, donor_count, pairing, processing)
    expected = obs["donor"].copy()
    has_gap = (np.arange(len(obs)) % 97 == 0) & (gap != "no gap")
    obs.loc[has_gap, ["donor", "sample"]] = gap
    obs = obs.drop(columns=[role for role, name in names.items() if name is None]).rename(columns=names)

    try:
        design = resolve(obs, condition_column="condition")
    except ValueError as error:
        assert names["donor"] == "who"
        # A column with the same groups as the donors may be offered in their place.
        offered = [name for name in names.values() if f"donor_key={name!r}" in str(error)]
        assert any(obs[~has_gap].groupby(name).ngroup().groupby(expected).nunique().max() == 1 for name in offered)
        design = resolve(obs, condition_column="condition", donor_key="who")
    # A cell in a gap is left out, unless its lane holds one donor only.
    is_kept = ~design.donors.isna()
    assert is_kept[~has_gap].all()
    assert_same_groups(design.donors[is_kept], expected[is_kept])
    np.testing.assert_array_equal(design.samples.isna(), ~is_kept)


@pytest.mark.parametrize("processing", ["one lane per sample", "lanes within samples", "one pool", "two pools"])
def test_samples_and_lanes_with_usual_names_need_no_argument(processing):
    obs = simulate_obs(0, 8, "none", processing)
    for sample_key in (None, "sample", ["sample", "lane"]):
        design = resolve(obs.drop(columns="donor"), condition_column="condition", sample_key=sample_key)
        assert_same_groups(design.donors, obs["donor"])
        assert design.batch_columns == ("lane",)


def test_structure_finds_the_donors_under_any_name():
    obs = simulate_obs(0, 8, "none", "a lane per condition").rename(columns={"donor": "who", "sample": "tube"})
    assert_same_groups(resolve(obs, condition_column="condition").donors, obs["who"])


def test_two_readings_are_an_error_with_the_call_for_each():
    obs = simulate_obs(0, 8, "none", "one pool").drop(columns="sample")
    obs = obs.rename(columns={"donor": "who", "lane": "orig.ident"})
    with pytest.raises(ValueError, match=r"`donor_key='orig.ident'` for 3 donors, or `donor_key='who'` for 8 donors"):
        resolve(obs, condition_column="condition")


@pytest.mark.parametrize("column", ["hash.ID", "HTO_maxID", "Sample_Tag"])
def test_hashtags_are_donors_unless_they_may_have_been_reused(column):
    obs = simulate_obs(0, 8, "none", "one pool").drop(columns="sample")
    obs = obs.rename(columns={"donor": column, "lane": "orig.ident"})
    for condition_column in (None, "condition"):
        design = resolve(obs, condition_column=condition_column)
        assert design.donor_columns == (column,)
        assert design.sample_columns == ("orig.ident", column)

    obs = simulate_obs(0, 8, "none", "a lane per condition").drop(columns="sample")
    obs[column] = obs.pop("donor").astype(int) // 2
    with pytest.raises(ValueError, match=rf"donor_key='{column}'` for 4 donors, or `donor_key=\['lane', '{column}'\]"):
        resolve(obs, condition_column="condition")
    assert len(resolve(obs, condition_column="condition", donor_key=["lane", column]).donors.categories) == 8


def test_a_study_without_a_donor_column_keeps_its_samples_as_donors():
    obs = simulate_obs(0, 8, "partial", "one lane per sample")
    expected = obs["donor"].copy()
    obs.loc[obs["donor"].isin(["6", "7"]), "donor"] = None
    assert_same_groups(resolve(obs).donors, expected)


def test_two_named_donor_columns_must_agree_in_a_test():
    obs = simulate_obs(0, 8, "none", "one lane per sample")
    obs["patient"] = obs["donor"].astype(int) % 4
    assert resolve(obs).donor_columns == ("patient",)
    with pytest.raises(ValueError, match="'patient', 'donor'"):
        resolve(obs, condition_column="condition")


@pytest.mark.parametrize("column", ["treatment_arm", "Drug", "dose_uM", "stim.status"])
def test_a_treatment_within_donors_splits_their_samples(column):
    obs = simulate_obs(0, 6, "full", "one pool").drop(columns=["sample", "lane"])
    obs[column] = obs.pop("condition").map({"0": "None", "1": "LPS"})
    design = resolve(obs, condition_column=column)
    assert design.sample_columns == ("donor", column)
    assert list(design.conditions.categories) == ["LPS", "None"]


@pytest.mark.parametrize(
    ("column", "role"),
    [
        ("donor_age", Role.ATTRIBUTE),
        ("patient_group", Role.UNKNOWN),
        ("sample_type", Role.CELL),
        ("RNA_snn_res.0.8", Role.CELL),
        ("library_size", Role.UNKNOWN),
        ("DonorID", Role.DONOR),
    ],
)
def test_a_name_nominates_an_identifier_only_as_a_whole(column, role):
    assert get_role(column) is role


@pytest.mark.parametrize(
    "expected", [[3, 14], ["D3", "D14"], [-1, 0.25, 0.5, 10], ["D0.25", "D0.5", "D2"], ["control", "treated"]]
)
@pytest.mark.parametrize("is_categorical", [False, True])
def test_conditions_have_natural_order_also_after_saving(expected, is_categorical):
    column = pd.Series(expected[::-1] * 2, dtype="category" if is_categorical else None)
    adata = AnnData(obs=column.to_frame("day").rename(index=str))
    assert get_label_order(adata, "day") == list(map(str, expected))
    adata.strings_to_categoricals()
    assert get_label_order(adata, "day") == list(map(str, expected))


@pytest.mark.parametrize(("categories", "ordered"), [(["none", "low", "high"], False), (["D14", "D3"], True)])
def test_an_order_of_the_user_is_kept(categories, ordered):
    adata = AnnData(obs=pd.DataFrame({"day": pd.Categorical(categories, categories, ordered)}).rename(index=str))
    assert get_label_order(adata, "day") == categories
