import pytest

import scdecneo as sd


@pytest.mark.parametrize(
    ("parameter", "value"),
    [
        ("metric", "kendall"),
        ("window", 20),
        ("min_fraction", 5),
        ("weights", {"fraction": -1}),
        ("min_cells", 1),
        ("rescale_score", "no"),
    ],
)
def test_invalid_value_raises_with_the_parameter_name(parameter, value):
    with pytest.raises(ValueError, match=parameter):
        sd.Method(**{parameter: value})
