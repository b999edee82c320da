"""Encrypted types keep their released purposes, and an incomplete token grants nothing."""

import json

import pytest

from app.auth.caller import Caller
from app.connections.authorization_flow import AuthorizationState, ConfirmationToken, ConnectTicket
from app.connections.oauth import OAuthGrant
from app.console.login_sessions import LoginCookie
from app.core.cipher import Cipher, Sealed
from tests.harness.environment import build_process_environment


def test_the_purposes_are_the_released_ones():
    sealed_types = [
        Caller,
        OAuthGrant,
        ConnectTicket,
        AuthorizationState,
        ConfirmationToken,
        LoginCookie,
    ]

    purposes = [sealed_type.purpose for sealed_type in sealed_types]

    assert purposes == ["Caller", "Grant", "Invitation", "Consent", "Confirmation", "SignIn"]


def test_a_sealed_type_cannot_inherit_its_purpose():
    with pytest.raises(TypeError, match="must set its own `purpose`"):

        class Subclass(ConnectTicket):
            pass


def test_renaming_a_sealed_type_keeps_its_values_readable():
    class Renamed(Sealed):
        purpose = "SignIn"

        key: str

    cipher = Cipher("k" * 32)

    assert cipher.unseal(Renamed, cipher.seal(LoginCookie(id="1", key="secret"))).key == "secret"


def test_a_token_with_a_missing_field_or_no_tenant_is_rejected(stack, tenant_env):
    cipher = Cipher(build_process_environment(stack.settings)["WARMLOOP_SECRET_KEY"])
    complete = Caller.for_tenant(tenant_env.tenant, scopes=["runs:read"]).model_dump(mode="json")

    def get_status(fields):
        token = "wlt_" + cipher.encrypt(json.dumps(fields), "Caller")
        return stack.create_client(token).request("GET", "/v1/runs").status_code

    assert get_status(complete) == 200
    assert get_status(complete | {"tenant_id": None}) == 401
    for missing in complete:
        fields = {name: value for name, value in complete.items() if name != missing}
        assert get_status(fields) == 401, missing
