from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trueup import InputError
from trueup.inputs import dates

TIMES = st.datetimes(datetime(1900, 1, 1), datetime(2100, 1, 1)).map(
    lambda time: time.replace(second=0, microsecond=0)
)
LAYOUTS = st.sampled_from(["A/B/%Y %H:%M", "A.B.%Y %H:%M:%S", "A-B-%Y %I:%M %p"])


@given(st.lists(st.tuples(TIMES, LAYOUTS), min_size=1, max_size=8), st.booleans())
def test_timestamps_read_back_from_any_mix_of_layouts(stamps, day_first):
    stamps = [*stamps, (datetime(2024, 1, 31), "A/B/%Y")]  # shows which comes first
    first, second = ("%d", "%m") if day_first else ("%m", "%d")
    text = [time.strftime(form.replace("A", first).replace("B", second)) for time, form in stamps]
    expected = [(time - datetime(1970, 1, 1)).total_seconds() / 86_400 for time, _ in stamps]
    np.testing.assert_allclose(dates.as_days(pd.Series(text)), expected, rtol=0, atol=1e-7)


def test_an_impossible_timestamp_is_named():
    with pytest.raises(InputError, match=r"row 1, holds '31/02/2024 10:00', which is not a date"):
        dates.as_days(pd.Series(["31/01/2024 10:00", "31/02/2024 10:00"]))
