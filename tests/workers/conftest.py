from tests.harness.recording import model  # noqa: F401
