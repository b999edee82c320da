"""The `warmloop apply` command."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from app.cli.errors import ApiResponseError
from app.cli.options import json_option, pass_service
from app.cli.output import print_json, print_status, sanitize_text, show_spinner

if TYPE_CHECKING:
    from app.agents.definition_files import DefinitionFile
    from app.cli.client import ApiClient, Json

_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@click.argument("directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--recursive/--no-recursive", default=True, help="Also read subdirectories.")
@click.option("--dry-run", is_flag=True, help="Check the files and show a diff, but save nothing.")
@json_option
@pass_service
def apply(
    service: ApiClient, directory: Path, recursive: bool, dry_run: bool, as_json: bool
) -> None:
    """Save a directory of prompts and agents.

    NAME.md is a prompt, and NAME.yaml an agent. With the operator's key they are shared with all
    tenants; with a tenant's key they belong to that tenant. An unchanged file creates no new
    version.
    """
    from app.agents.definition_files import read_directory
    from app.cli.dry_run import DryRun

    with show_spinner(f"Reading {directory}"):
        documents = read_directory(directory, recursive=recursive)
    dry_run_client = DryRun(service)
    results = []
    for number, document in enumerate(documents, 1):
        try:
            with show_spinner(f"{document.kind} {document.id} ({number} of {len(documents)})"):
                save_result = (
                    dry_run_client.put(document) if dry_run else _put_document(service, document)
                )
        except ApiResponseError as error:
            raise error.with_prefix(document.path) from None
        results.append({"kind": document.kind, **save_result})
        if not as_json:
            _print_result(document, save_result, "would be saved as" if dry_run else "saved as")
    if as_json:
        print_json(results)


def _put_document(service: ApiClient, document: DefinitionFile) -> Json:
    return dict(service.send("PUT", document.route, document.body))


def _print_result(document: DefinitionFile, save_result: Json, change_label: str) -> None:
    state = change_label if save_result["changed"] else "unchanged at"
    cause = f", with the prompt {save_result['new_prompt']}" if "new_prompt" in save_result else ""
    click.echo(f"{document.kind} {document.id}: {state} version {save_result['version']}{cause}")
    for line in sanitize_text(save_result.get("diff", "")).splitlines():
        click.secho(line, fg=_DIFF_COLOURS.get(line[:1]))
    # An agent's warnings include those of its prompt.
    if document.kind == "agent":
        for warning in save_result["warnings"]:
            print_status(f"warning: {warning}", fg="yellow")
