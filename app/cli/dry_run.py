"""Preview the result of `warmloop apply` without saving."""

import yaml

from app.agents.definition_files import DefinitionFile
from app.cli.client import ApiClient, Json
from app.cli.errors import ApiResponseError


class DryRun:
    """The service validates each file separately. This adds a changed prompt's effect on agents."""

    def __init__(self, service: ApiClient) -> None:
        self._service = service
        self._changed_prompts: dict[str, Json] = {}

    def put(self, document: DefinitionFile) -> Json:
        """Return the service's response to a dry-run PUT of `document`, including a `diff`."""
        if document.kind == "agent":
            prompt = self._changed_prompts.get(document.body["prompt"])
            if prompt and document.body.get("prompt_version") in (None, prompt["version"]):
                return self._put_with_unsaved_prompt(prompt, document)
        save_result = self._send_dry_run(document.route, document.body)
        if document.kind == "prompt" and save_result["changed"]:
            self._changed_prompts[document.id] = save_result
        return save_result

    def _put_with_unsaved_prompt(self, prompt: Json, agent: DefinitionFile) -> Json:
        if current := self._service.get_or_none(agent.route):
            # Pin the current prompt version, so that the diff shows only the other changes.
            pinned = {name: current["spec"][name] for name in ("prompt", "prompt_version")}
            diff = self._send_dry_run(agent.route, agent.body | pinned)["diff"]
        else:
            try:
                self._send_dry_run(agent.route, agent.body)
            except ApiResponseError as error:  # The service validates the prompt last.
                if error.code not in ("prompt_not_found", "version_not_found"):
                    raise
            text = yaml.safe_dump(agent.body, sort_keys=False, allow_unicode=True)
            diff = "".join(f"+{line}\n" for line in text.splitlines())
        return {
            "id": agent.id,
            "version": current["version"] + 1 if current else 1,
            "changed": True,
            "warnings": prompt["warnings"],
            "diff": diff,
            "new_prompt": f"{prompt['id']}@{prompt['version']}",
        }

    def _send_dry_run(self, route: str, body: Json) -> Json:
        return dict(self._service.send("PUT", route, body, params={"dry_run": True}))
