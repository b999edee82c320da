"""Save-time checks of an agent against the capabilities of its models."""

from app.agents.schemas import AgentSpec
from app.core import clock
from app.core.errors import UnprocessableContent
from app.core.sanitize import dumps
from app.providers.capabilities import adapt_reasoning, parse_model_id
from app.providers.output_format import UnsupportedSchema, reduce_schema
from app.tools.specs.server import ServerTool

_FIRST_FILTERING_VERSION = "20260209"


def check_server_tools(spec: AgentSpec) -> None:
    """Raise if a model cannot run a server tool. All models share one tool definition."""
    for definition in (tool.definition for tool in spec.tools if isinstance(tool, ServerTool)):
        version = definition["type"].rpartition("_")[2]
        if version < _FIRST_FILTERING_VERSION or definition.get("allowed_callers") == ["direct"]:
            continue
        for model_id in spec.models:
            if (model := parse_model_id(model_id)) and not model.has_dynamic_filtering:
                raise UnprocessableContent(
                    "invalid_request",
                    f"{model_id} cannot run {definition['type']} in a container. "
                    'Add `"allowed_callers": ["direct"]` to the definition.',
                )


def list_model_warnings(spec: AgentSpec) -> list[str]:
    warnings = []
    for model_id in spec.models:
        adapted = adapt_reasoning(spec.reasoning, model_id, spec.max_tokens)
        for name, requested, sent in zip(adapted._fields, spec.reasoning, adapted, strict=True):
            if requested != sent:
                warnings.append(
                    f"{model_id} does not accept `{name}` {dumps(requested)} here, "
                    f"so it is sent {dumps(sent) if sent else 'none'}."
                )
    for model_id in dict.fromkeys(filter(None, [*spec.models, spec.compaction_model])):
        if (model := parse_model_id(model_id)) and (date := model.retirement_date):
            tense = "retires" if date > clock.now().date() else "retired"
            warnings.append(f"The provider {tense} {model_id} on {date}. Use a newer model.")
    if spec.output_schema:
        try:
            reduce_schema(spec.output_schema)
        except UnsupportedSchema as reason:
            warnings.append(
                f"The provider cannot enforce `output_schema`, because {reason}. "
                "The prompt states the schema instead, and each answer is still validated."
            )
    return warnings
