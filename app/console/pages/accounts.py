from fastapi import APIRouter, Request, Response

from app.console.client import ApiResponseError, Json
from app.console.current_user import CurrentUser
from app.console.forms import Form, FormFields
from app.console.rendering import render, render_success
from app.core.schemas import Slug
from app.providers.accounts.schemas import AwsPut
from app.providers.bedrock import Bedrock
from app.providers.rate_limits import BUCKETS

router = APIRouter(prefix="/accounts")

_ACCOUNTS_PATH = "/v1/admin/accounts"


@router.get("")
async def list_accounts(request: Request, user: CurrentUser, page: str = "") -> Response:
    accounts = await user.api.get_page(_ACCOUNTS_PATH, page=page)
    return await render(request, "accounts.html", accounts=accounts)


@router.get("/_new")
async def show_new_account(
    request: Request, user: CurrentUser, kind: str = "anthropic"
) -> Response:
    await user.api.get(_ACCOUNTS_PATH, limit=1)  # Check permission before showing the form.
    return await render(request, "account.html", account={}, kind=kind)


@router.post("")
async def create_account(request: Request, user: CurrentUser, form: Form) -> Response:
    id = form.get_slug("id")
    if await user.api.get_or_none(f"{_ACCOUNTS_PATH}/{id}"):
        raise ApiResponseError(409, f"id: there is already an account '{id}'. Choose another id.")
    return await save_account(request, user, id, form)


@router.get("/{id}")
async def show_account(request: Request, user: CurrentUser, id: Slug) -> Response:
    account = await user.api.get(f"{_ACCOUNTS_PATH}/{id}")
    if account["aws"] and account["base_url"] == Bedrock(**account["aws"]).url:
        account["base_url"] = None  # The default URL follows a change of region.
    return await render(request, "account.html", account=account, kind=account["kind"])


@router.post("/{id}")
async def save_account(request: Request, user: CurrentUser, id: Slug, form: Form) -> Response:
    await user.api.send(
        "PUT", f"{_ACCOUNTS_PATH}/{id}", _build_account_body(form), if_match=form["version"]
    )
    return await render_success(request, f"Saved {id}.", redirect_path=f"accounts/{id}")


@router.post("/{id}/check")
async def check_account(request: Request, user: CurrentUser, id: Slug, form: Form) -> Response:
    check = await user.api.send("POST", f"{_ACCOUNTS_PATH}/{id}/check", form.get_non_empty("model"))
    return await render(request, "parts/account_check.html", check=check)


@router.post("/{id}/resume")
async def resume_account(request: Request, user: CurrentUser, id: Slug) -> Response:
    await user.api.send("POST", f"{_ACCOUNTS_PATH}/{id}/resume")
    return await render_success(request, f"{id} is in use again.")


@router.post("/{id}/delete")
async def delete_account(request: Request, user: CurrentUser, id: Slug) -> Response:
    await user.api.send("DELETE", f"{_ACCOUNTS_PATH}/{id}")
    return await render_success(request, f"Deleted {id}.", redirect_path="accounts")


def _build_account_body(form: FormFields) -> Json:
    # Sending a discovered organization back would turn it into a configured one.
    is_organization_edited = form["organization"] != form["shown_organization"]
    return {
        **form.get_non_empty("kind", "api_key", "reserved"),
        **({"organization": form["organization"] or None} if is_organization_edited else {}),
        "base_url": form["base_url"] or None,
        "diagnostics": form["diagnostics"] or None,
        "aws": _build_aws_body(form) if form["kind"] == "bedrock" else None,
        "models": form.get_words("models") or None,
        "limits": form.get_non_empty(*BUCKETS, prefix="limits."),
        "ramp": form.get_non_empty(*BUCKETS, prefix="ramp."),
    }


def _build_aws_body(form: FormFields) -> Json:
    pairs = (pair.partition("=") for pair in form.get_words("aws.model_ids"))
    return form.get_non_empty(*AwsPut.model_fields, prefix="aws.") | {
        "inference_profile": form["aws.inference_profile"] or None,
        "model_ids": {model: model_id for model, _, model_id in pairs},
    }
