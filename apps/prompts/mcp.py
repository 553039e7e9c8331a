"""The MCP door: each prompt in the caller's catalog is a tool."""

import hashlib
import logging
import re
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import anyio
import msgspec
from django.db import connections
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.stdio import stdio_server

from apps.access.callers import Caller, Door, local_caller
from apps.packages.content import Parameter
from apps.prompts.catalog import Catalog, CatalogPrompt, read_catalogs
from apps.prompts.execution import execute
from apps.prompts.outputs import in_short_form
from apps.prompts.requests import Request, Target, Values
from qinglong.core.documents import read_json
from qinglong.core.refusals import Reason, Refusal, invalid

# Neither a package's name nor a prompt's id can hold an underscore.
_SEPARATOR = "__"
# The most that models' APIs take for a tool's name.
_MAX_NAME_LENGTH = 64
_SHORTENED = re.compile(r".{55}_[0-9a-f]{8}")
_REQUEST_ID_KEY = "qinglong/requestId"

T = TypeVar("T")


class Tools:
    def __init__(self, credential_file: Path | None, project_id: str) -> None:
        self._credential_file = credential_file
        self._project_id = project_id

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
            catalogs = await self._as_caller(
                lambda caller: read_catalogs(caller=caller, project_id=self._project_id)
            )
        except Refusal as refusal:
            raise MCPError(types.INVALID_REQUEST, _describe(refusal)) from None
        tools = [_tool(catalog, prompt) for catalog in catalogs for prompt in catalog.prompts]
        return types.ListToolsResult(tools=tools)

    async def _call_tool(
        self, context: object, call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        try:
            texts, failed = await self._as_caller(lambda caller: self._execute(caller, call)), False
        except Refusal as refusal:
            texts, failed = [_describe(refusal)], True
        return types.CallToolResult(
            content=[types.TextContent(text=text) for text in texts], is_error=failed
        )

    def _execute(self, caller: Caller, call: types.CallToolRequestParams) -> list[str]:
        package_name, _, prompt_id = self._in_full(caller, call.name).partition(_SEPARATOR)
        target = Target(self._project_id, package_name, prompt_id)

        def read_request() -> Request:
            if not prompt_id:
                raise Refusal(Reason.PROMPT_NOT_FOUND, "There is no such tool.")
            arguments = read_json(msgspec.json.encode(call.arguments or {}), "The arguments")
            request_id = (call.meta or {}).get(_REQUEST_ID_KEY, caller.request_id)
            if not isinstance(request_id, str):
                raise invalid(f"{_REQUEST_ID_KEY} must be a string.")
            return Request(
                target=target,
                request_id=request_id,
                parameters=lambda declared: _as_declared(arguments, declared),
            )

        result = in_short_form(
            caller, execute(caller=caller, about=target, read_request=read_request)
        )
        if result.text is None:
            return [f"Request {result.run.request_id} already succeeded. Its answer was not kept."]
        cut_short = result.run.finish_reason != "stop"
        return [result.text, "(The answer was cut short.)"] if cut_short else [result.text]

    def _in_full(self, caller: Caller, name: str) -> str:
        if not _SHORTENED.fullmatch(name):
            return name
        catalogs = read_catalogs(caller=caller, project_id=self._project_id)
        names = (_full_name(catalog, prompt) for catalog in catalogs for prompt in catalog.prompts)
        return next((each for each in names if _shortened(each) == name), name)

    async def _as_caller(self, work: Callable[[Caller], T]) -> T:
        """The services are synchronous. A cancelled call still runs on, so that it is settled."""

        def in_thread() -> T:
            try:
                return work(local_caller(self._credential_file, door=Door.MCP))
            finally:
                connections.close_all()

        return await anyio.to_thread.run_sync(in_thread)


def _full_name(catalog: Catalog, prompt: CatalogPrompt) -> str:
    return f"{catalog.package_name}{_SEPARATOR}{prompt.id}"


def _shortened(name: str) -> str:
    if len(name) <= _MAX_NAME_LENGTH:
        return name
    return f"{name[:55]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _tool(catalog: Catalog, prompt: CatalogPrompt) -> types.Tool:
    # The catalog has no types, so values come as they do on a command line.
    properties = {
        each.name: {"type": "string", "description": each.description or each.name}
        for each in prompt.parameters
    }
    return types.Tool(
        name=_shortened(_full_name(catalog, prompt)),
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
