"""A node's templates: compiled and checked at load, chosen and rendered at each call."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._compile import scope_of
from ..._core import Classes, Template
from ..._definition import did_you_mean
from ..._providers import TOOL_MODES, ModelError
from .output_schema import OutputSchema, build_schema

if TYPE_CHECKING:
    from ..._compile import NodeSetup
    from ..._definition import Location

_PARTS = ("system_prompt", "user_prompt")


class Prompt(NamedTuple):
    """One compiled template."""

    id: str | None
    parts: Mapping[str, Template]
    config: Mapping[str, Any]
    schema: OutputSchema | None
    classes: Classes | None = None

    def render(self, variables: dict[str, Any]) -> tuple[str, str]:
        """The system prompt and the user prompt."""
        own = {name: value for name, value in variables.items() if not name.startswith("@")}
        system, user = (self._render(part, own) for part in _PARTS)
        if self.schema:
            system = f"{system}\n\n{self.schema.instruction}" if system else self.schema.instruction
        return system, user

    def _render(self, part: str, variables: dict[str, Any]) -> str:
        try:
            return self.parts[part].render(variables, self.classes) if part in self.parts else ""
        except ValueError as error:
            raise ModelError(f"`{part}` of template `{self.id}`: {error}") from None


class Prompts:
    """The templates that a node chooses among."""

    def __init__(self, setup: NodeSetup) -> None:
        self._setup = setup
        self._schema = build_schema(setup, setup.config.get("output_schema"), ("output_schema",), None)
        self._conditional: list[tuple[str, Prompt]] = []
        self._default = Prompt(None, {}, {}, self._schema)
        choice = setup.config.get("template")
        if isinstance(choice, Mapping):
            self._default = self._build(choice["default"], "template", "default")
            for index, branch in enumerate(choice.get("conditions") or ()):
                keys = "template", "conditions", index
                setup.bind_condition(f"@when{index}", branch["when"], *keys, "when")
                self._conditional.append((f"@when{index}", self._build(branch["use"], *keys, "use")))
        elif choice is not None:
            self._default = self._build(choice, "template")
        elif "messages" not in setup.config:
            setup.fault("a `generate` node needs a `template`, or `messages`, or both")

    def choose(self, variables: Mapping[str, Any]) -> Prompt:
        return next(
            (prompt for condition, prompt in self._conditional if variables[condition]), self._default
        )

    def _build(self, id: str, *keys: str | int) -> Prompt:
        setup = self._setup
        if id not in setup.templates:
            suggestion = did_you_mean(id, setup.templates) or "add it under `templates`"
            setup.fault(f"there is no template `{id}`", *keys, suggestion=suggestion)
            return self._default
        template, at = setup.templates[id]
        parts = {
            part: compiled
            for part in _PARTS
            if template.get(part) and (compiled := self._compile(template[part], (*at, part)))
        }
        config = {
            name: value
            for name, value in (template.get("config") or {}).items()
            if value is not None and value is not False
        }
        if "stop" in config:
            config["stop"] = [config["stop"]] if isinstance(config["stop"], str) else config["stop"]
            if not all(config["stop"]):
                setup.fault("a `stop` can't be empty", at=(*at, "config", "stop"))
        self._check_tool_choice(config.get("tool_choice", "auto"), (*at, "config", "tool_choice"))
        schema = self._schema
        if setup.config.get("output_schema") is None:
            schema = build_schema(setup, template.get("output_schema"), ("output_schema",), at)
        return Prompt(id, parts, config, schema, scope_of(setup).file.load.classes)

    def _check_tool_choice(self, choice: str, at: Location) -> None:
        setup = self._setup
        names = [tool["name"] for tool in setup.config.get("tools", ())]
        allowed = [*names, *(mode for mode in TOOL_MODES if names or mode != "required")]
        if choice not in allowed and not setup.config.get("mcp_tool_sets"):
            suggestion = did_you_mean(choice, allowed) or f"give one of {', '.join(allowed)}"
            setup.fault(
                f"node `{setup.id}` has no tool for `tool_choice: {choice}`", suggestion=suggestion, at=at
            )

    def _compile(self, text: str, at: Location) -> Template | None:
        setup = self._setup
        compiled: dict[str, Template] = setup.shared.setdefault(Template, {})
        try:
            template = compiled[text] = compiled.get(text) or Template(text)
        except ValueError as error:
            setup.fault(f"this prompt is not a valid template: {error}", at=at)
            return None
        own = [name for name in setup.variables if not name.startswith("@")]
        for name in template.variables():
            if name not in own:
                setup.fault(
                    f"this prompt reads `{name}`, which is not a variable of node `{setup.id}`",
                    suggestion=did_you_mean(name, own)
                    or "add it to the node's `variables`, in Python with `takes`",
                    at=at,
                )
        return template
