"""A fixture for tests that inspect model requests. Import it into a `conftest.py`."""

import pytest

from app.simulator.client import Settings


@pytest.fixture
def model(model):
    """The simulator client, with `record_requests` enabled."""
    model.configure(Settings(record_requests=True))
    return model
