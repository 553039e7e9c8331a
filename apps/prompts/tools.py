"""Which tools a model is offered, and checking the calls that it makes."""

import msgspec

from apps.packages.content import Prompt
from apps.packages.messages import Tool, ToolCall, ToolChoice
from apps.packages.turns import tool_loop_start
from apps.prompts.requests import Request
from qinglong.core.documents import read_json
from qinglong.core.refusals import Reason, Refusal, invalid

ANY_TOOL = "*"


def offered_tools(request: Request, prompt: Prompt) -> list[Tool]:
    """Many clients must name a tool to run it, so a caller may repeat the author's, which wins."""
    tools = {
        each.name: Tool(each.name, each.description, msgspec.json.decode(each.input_schema))
        for each in prompt.tool_definitions
    }
    for tool in request.conversation.tools:
        if tool.name not in tools and not {tool.name, ANY_TOOL} & {*prompt.caller_tools}:
            raise Refusal(
                Reason.POLICY_REJECTED,
                f"Prompt {request.target} does not let a caller define the tool {tool.name}.",
                hint=f"Leave it out, or have the author add `tools: [{tool.name}]` to the prompt.",
            )
        tools.setdefault(tool.name, tool)
    if tools and not request.takes_tool_calls:
        raise invalid(
            f"Prompt {request.target} can call tools, and QingLong's result has no room for that.",
            hint="Use `ql3 prompt execute` with flags, or a body with no `schema`.",
        )
    return list(tools.values())


def tool_choice(request: Request, prompt: Prompt, tools: list[Tool]) -> ToolChoice:
    choice, messages = request.conversation.tool_choice, request.conversation.messages
    # Many clients say `auto` where nobody chose.
    if choice is None or choice.mode == "auto":
        # An author's `required` is met by one call, or else no loop would end.
        is_met = prompt.tool_choice == "required" and tool_loop_start(messages) < len(messages)
        return ToolChoice("auto" if is_met else prompt.tool_choice or "auto")
    names = {tool.name for tool in tools}
    if choice.mode == "required" and not (choice.name in names if choice.name else names):
        raise invalid("The tool choice requires a tool that is not offered.")
    return choice


def check_tool_calls(calls: list[ToolCall], tools: list[Tool], prompt: Prompt) -> None:
    from apps.packages.schemas import checkable, fault

    by_name, authors = (
        {tool.name: tool for tool in tools},
        {t.name for t in prompt.tool_definitions},
    )
    for call in calls:
        if (tool := by_name.get(call.name)) is None:
            raise _unfit("The model called a tool that it was not offered.")
        try:
            arguments = read_json(call.arguments, "The arguments")
        except Refusal:
            arguments = None
        if not isinstance(arguments, dict):
            raise _unfit("The arguments of the model's tool call are not a JSON object.")
        if tool.name in authors:
            if cause := fault(tool.parameters, arguments):
                raise _unfit(f"The model's call of {tool.name} {cause}.")
        # This message is stored, so it names nothing of a caller's schema.
        elif fault(checkable(tool.parameters), arguments):
            raise _unfit("The arguments of the model's tool call do not fit the tool's schema.")


def _unfit(message: str) -> Refusal:
    return Refusal(Reason.OUTPUT_INVALID, message, hint="Try a new request id, or another model.")
