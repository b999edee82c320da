from tests.api.ag_ui.support import frontend  # noqa: F401
