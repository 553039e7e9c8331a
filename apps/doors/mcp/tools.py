"""The MCP door: each prompt in the caller's catalog is a tool."""

import hashlib
import logging
import re
import uuid
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from importlib.metadata import version
from typing import Any, Protocol, TypeVar

import anyio
import msgspec
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.stdio import stdio_server

from apps.packages.content import Parameter
from apps.prompts.operations import ListRunnablePrompts, RunnablePrompt
from apps.prompts.options import ExecutingBackend
from apps.prompts.requests import Request, Target, Values
from qinglong.core.commands import whole_list
from qinglong.core.documents import read_json
from qinglong.core.refusals import Reason, Refusal, invalid

# Neither a package's name nor a prompt's id can hold an underscore.
_SEPARATOR = "__"
# The most that models' APIs take for a tool's name.
_MAX_NAME_LENGTH = 64
_SHORTENED = re.compile(r".{55}_[0-9a-f]{8}")
_REQUEST_ID_KEY = "qinglong/requestId"

T = TypeVar("T")


class ThreadedBackend(ExecutingBackend, Protocol):
    def finish_thread(self) -> None: ...


class Tools:
    def __init__(self, backend: ThreadedBackend) -> None:
        self._backend = backend
        self._project_id = backend.project_id

    def serve(self) -> None:
        # The SDK logs the messages that it cannot parse, values and all.
        logging.getLogger("mcp").addHandler(logging.NullHandler())
        anyio.run(self._serve)

    async def _serve(self) -> None:
        server: Server[Any] = Server(
            "qinglong-prompts",
            version=version("qinglong-prompts"),
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    async def _list_tools(self, context: object, parameters: object) -> types.ListToolsResult:
        try:
            prompts = await self._in_thread(self._runnable)
        except Refusal as refusal:
            raise MCPError(types.INVALID_REQUEST, _describe(refusal)) from None
        return types.ListToolsResult(tools=list(map(_tool, prompts)))

    async def _call_tool(
        self, context: object, call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        try:
            texts, failed = await self._in_thread(lambda: self._execute(call)), False
        except Refusal as refusal:
            texts, failed = [_describe(refusal)], True
        return types.CallToolResult(
            content=[types.TextContent(text=text) for text in texts], is_error=failed
        )

    def _runnable(self) -> list[RunnablePrompt]:
        asked = ListRunnablePrompts(project_id=self._project_id)
        return list(whole_list(self._backend, asked).prompts)

    def _execute(self, call: types.CallToolRequestParams) -> list[str]:
        package_name, _, prompt_id = self._in_full(call.name).partition(_SEPARATOR)
        if not prompt_id:
            raise Refusal(Reason.PROMPT_NOT_FOUND, "There is no such tool.")
        request_id = (call.meta or {}).get(_REQUEST_ID_KEY, str(uuid.uuid4()))
        if not isinstance(request_id, str):
            raise invalid(f"{_REQUEST_ID_KEY} must be a string.")
        request = Request(
            target=Target(self._project_id, package_name, prompt_id),
            request_id=request_id,
            parameters=lambda declared: _as_declared(call.arguments or {}, declared),
        )
        answer = self._backend.execute(request, lambda text: None, nullcontext).result
        if answer is None:
            return [f"Request {request_id} already succeeded. Its answer was not kept."]
        cut_short = answer.finish_reason != "stop"
        return [answer.text, "(The answer was cut short.)"] if cut_short else [answer.text]

    def _in_full(self, name: str) -> str:
        names = map(_full_name, self._runnable() if _SHORTENED.fullmatch(name) else [])
        return next((each for each in names if _shortened(each) == name), name)

    async def _in_thread(self, work: Callable[[], T]) -> T:
        """The services are synchronous. A cancelled call still runs on, so that it is settled."""

        def finishing() -> T:
            try:
                return work()
            finally:
                self._backend.finish_thread()

        return await anyio.to_thread.run_sync(finishing)


def _full_name(prompt: RunnablePrompt) -> str:
    return prompt.target.replace("/", _SEPARATOR)


def _shortened(name: str) -> str:
    if len(name) <= _MAX_NAME_LENGTH:
        return name
    return f"{name[:55]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _tool(prompt: RunnablePrompt) -> types.Tool:
    # Values come as they do on a command line.
    properties = {
        each.name: {"type": "string", "description": each.description or each.name}
        for each in prompt.parameters
    }
    return types.Tool(
        name=_shortened(_full_name(prompt)),
        title=prompt.name,
        description=prompt.description or prompt.name,
        input_schema={
            "type": "object",
            "properties": properties,
            "required": [each.name for each in prompt.parameters if each.required],
            "additionalProperties": False,
        },
    )


def _as_declared(arguments: Values, declared: Sequence[Parameter]) -> Values:
    arguments = read_json(msgspec.json.encode(arguments), "The arguments")
    typed = {parameter.name for parameter in declared if parameter.is_json}
    return {
        name: read_json(value, f"Parameter {name}")
        if name in typed and isinstance(value, str)
        else value
        for name, value in arguments.items()
    }


def _describe(refusal: Refusal) -> str:
    spent = f", spent: {refusal.spent}" if refusal.spent else ""
    return f"{refusal.message} ({refusal.reason}{spent})"
