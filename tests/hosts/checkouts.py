import pytest

from benchmarks.checkouts import checkout


def root_of(variable):
    return checkout(variable) or pytest.fail(f"{variable} must name a checkout")
