import pytest


def long_except(values, *quick):
    """Parameters of which only the ``quick`` ones run by default."""
    assert set(quick) <= set(values)
    return [
        each if each in quick else pytest.param(each, marks=pytest.mark.long) for each in values
    ]
