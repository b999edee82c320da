"""Bedrock test accounts, with dummy credentials and the simulator as `base_url`."""

from app.simulator.client import Settings
from tests.harness import MODEL

GLOBAL_ID = f"global.anthropic.{MODEL}"
AWS_LOCATION = {"region": "us-east-1", "inference_profile": "global"}
SECRET, TOKEN = "dummy/secret+key", "dummy/session+token=="


def use_bedrock(tenant_env, account=None, *, limits=None, **aws):
    """Convert `account` to a Bedrock account, whose signatures the simulator verifies."""
    account = account or tenant_env.account
    model = account.model
    model.configure(Settings(aws_secret_key=SECRET))
    keys = {"access_key_id": model.key, "secret_access_key": SECRET, "session_token": TOKEN}
    tenant_env.admin.put_account(
        account.id,
        kind="bedrock",
        base_url=model.url,
        aws=AWS_LOCATION | keys | aws,
        limits=limits or {},
    )
    return account
