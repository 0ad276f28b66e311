"""Choosing which cases of a test CI runs. `make test-thorough` runs the others."""

import pytest

thorough = pytest.mark.thorough


def represented(cases, *by):
    """All the ``cases``, of which CI runs only those in ``by``. A tuple is a case of several arguments."""
    cases = list(cases)
    assert by and all(each in cases for each in by), f"{by} are not all among {cases}"
    return [
        pytest.param(*(case if isinstance(case, tuple) else [case]), marks=[] if case in by else thorough)
        for case in cases
    ]


def on_seeds(count):
    return pytest.mark.parametrize("seed", represented(range(count), 0))
