from tests.harness.fault_fixtures import (
    file_stack,  # noqa: F401
    stack,  # noqa: F401
)
