"""The tests run on the device that `NESTRA_DEVICE` names."""

import pytest
from hypothesis import HealthCheck, settings

import nestra

settings.register_profile(
    "quick",
    max_examples=150,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def device():
    return nestra.Device.auto()
