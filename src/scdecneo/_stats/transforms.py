"""Normal approximations of skewed statistics."""

import numpy as np

from .._parallel.threads import kernel


@kernel
def apply_wilson_hilferty(z: float, skewness: float) -> float:
    """Return the normal deviate with the tail probability of `z`, a standardized gamma variable.

    The cube root of a gamma variable is nearly normal (Wilson and Hilferty 1931, PNAS 17:684), which gives
    ``6 / skewness * (cbrt(1 + skewness * z / 2) - 1) + skewness / 6``. A chi-squared variable with k degrees of
    freedom has the skewness ``sqrt(8 / k)``.
    """
    return 6 / skewness * (np.cbrt(1 + skewness * z / 2) - 1) + skewness / 6
