"""The `generate` node: a prompt goes to a language model, which may call tools before it answers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..._compile import node_type, scope_of
from ..._core import Form, frame_of
from ..._executors import takes
from ..._per_run import Belongings
from ..._providers import Message, ModelError, ModelRequest
from ..ingredients import note_model
from .attachments import Attachments
from .chat import Chat, bind_history, history
from .conversation import Conversation, Limits
from .model import Model
from .prompts import Prompts
from .tools import Tools

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from ..._compile import NodeSetup
    from ..._core import Context


@node_type
def generate(setup: NodeSetup) -> Callable[..., Awaitable[object]]:
    load, spans = scope_of(setup).file.load, None
    if load.options.tracing:
        from .spans import Spans  # needs the `tracing` extra

        spans = Spans(load.options.tracing)
    model, prompts, tools = Model(setup, spans), Prompts(setup), Tools(setup, spans)
    bind_history(setup)
    attachments = Attachments(setup)
    note_model(setup)
    setup.alias("text", "output")
    load.add_hook(Belongings)
    limits = Limits(**{name: setup.config[name] for name in Limits._fields if name in setup.config})
    max_messages = setup.config.get("max_messages")

    @takes(Form.ReadOnly, but_kept=tools.bound)
    async def call_model(ctx: Context, /, **variables: Any) -> object:
        prompt = prompts.choose(variables)
        system, text = prompt.render(variables)
        added: list[Message] = attachments.user_message(text, variables)
        earlier = history(variables, (model, frame_of(ctx)))
        if not (earlier.messages or added):
            raise ModelError("there is nothing to send: the `user_prompt` and the `messages` are empty")
        toolbox = tools.toolbox(variables)
        schema = prompt.schema.json_schema if prompt.schema else None
        request = ModelRequest(None, [], toolbox.fit(prompt.config), toolbox.offered, schema)
        chat = Chat(system, earlier, added, max_messages)
        conversation = Conversation(ctx, model.given(variables), request, chat, toolbox, limits)
        return await conversation.finish(prompt.schema)

    return call_model
