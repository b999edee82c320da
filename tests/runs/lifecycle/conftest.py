from tests.harness.fault_fixtures import (
    module_stack,  # noqa: F401
    stack,  # noqa: F401
)
