"""Exact comparison of what buffers and environments return."""

import numpy as np


def assert_same(got, expected, where="", dtypes=True):
    if hasattr(expected, "keys"):
        assert set(got.keys()) == set(expected.keys()), where
        for key, value in expected.items():
            assert_same(got[key], value, f"{where}.{key}", dtypes)
    else:
        got, expected = np.asarray(got), np.asarray(expected)
        assert got.shape == expected.shape, where
        assert not dtypes or got.dtype == expected.dtype, where
        np.testing.assert_array_equal(got, expected, err_msg=where)
