"""The catalog: which prompts a package offers, and nothing of what they say."""

from collections.abc import Iterable, Iterator
from itertools import starmap
from typing import Any

import msgspec

from apps.access.callers import Caller, Door
from apps.access.guard import Action
from apps.access.roles import Reach
from apps.chat.schema_keywords import for_callers
from apps.formats.content import Parameter, Prompt
from apps.packages.generations import (
    GenerationDocument,
    find_labelled,
    open_generation,
    read_live_document,
    require_in_reach,
)
from apps.packages.models import Head, Label, State
from apps.prompts.documents import Catalog, CatalogParameter, CatalogPrompt
from apps.prompts.operations import (
    DescribePrompt,
    ListPrompts,
    ListRunnablePrompts,
    ReadPromptTypes,
    RunnablePrompt,
    RunnablePrompts,
    TypedParameter,
)
from apps.prompts.requests import Target, prompt_in
from apps.prompts.status import find_run
from qinglong.core.concurrency import in_turns
from qinglong.core.fields import given
from qinglong.core.identifiers import PACKAGE_NAME
from qinglong.core.operations import Operation
from qinglong.core.refusals import Spent

_VECTOR = {"type": "array", "items": {"type": "number"}}


def read_catalog(caller: Caller, request: ListPrompts) -> Catalog:
    project_id, name = request.project_id, request.package_name
    with _action(caller, request, PACKAGE_NAME.or_none(name)).reading() as decision:
        document = (
            read_live_document(project_id, name) if decision.reach.has_package(name) else None
        )
    if document is None:
        return Catalog(project_id, name, False, None, [])
    catalog = catalog_of(document)
    catalog.prompts = [each for each in catalog.prompts if decision.reach.has_prompt(name, each.id)]
    return catalog


def list_runnable(caller: Caller, request: ListRunnablePrompts) -> RunnablePrompts:
    with _action(caller, request, None).reading() as decision:
        described = starmap(runnable, _runnable_after(request, decision.reach))
        prompts, next_target = request.page(described, lambda each: each.target)
    return RunnablePrompts(prompts, next=next_target)


def all_runnable(caller: Caller, request: ReadPromptTypes) -> list[RunnablePrompt]:
    listing = ListRunnablePrompts(project_id=request.project_id)
    with _action(caller, request, None).reading() as decision:
        return list(starmap(runnable, _runnable_after(listing, decision.reach)))


def runnable_targets(caller: Caller, project_id: str) -> list[str]:
    request = ListRunnablePrompts(project_id=project_id)
    with _action(caller, request, None).reading() as decision:
        return [f"{name}/{prompt.id}" for name, prompt in _runnable_after(request, decision.reach)]


def is_runnable(caller: Caller, project_id: str, target: str) -> bool:
    """Whether `runnable_targets` holds it. Only its own package is read."""
    name = target.partition("/")[0]
    request = ListRunnablePrompts(project_id=project_id)
    with _action(caller, request, None).reading() as decision:
        found = _runnable_in(project_id, [name] if PACKAGE_NAME.fits(name) else [], decision.reach)
        return any(f"{name}/{prompt.id}" == target for _, prompt in found)


def runnable_by_label_only(project_id: str, reach: Reach) -> Iterator[tuple[RunnablePrompt, str]]:
    """Those of packages that are not live, each with its label. Callers check the permission."""
    active = {"project_id": project_id, "generation__state": State.ACTIVE}
    live = Head.objects.filter(**active).values("package_name")
    labels = Label.objects.filter(**active).exclude(package_name__in=live)
    for label in labels.select_related("generation").order_by("package_name", "name").iterator(10):
        for prompt in open_generation(label.generation).package.prompts:
            if reach.has_prompt(label.package_name, prompt.id):
                yield runnable(label.package_name, prompt), label.name


def describe_prompt(caller: Caller, request: DescribePrompt) -> RunnablePrompt:
    target = Target(request.project_id, request.package_name, request.prompt_id)
    with _action(caller, request, target.or_none()).reading() as decision:
        require_in_reach(decision, target.project_id, target.package_name)
        run = find_run(target, request.request_id, decision) if request.request_id else None
        is_replay = run and run.identity_id == decision.subject.id and run.spent != Spent.NO
        row = (
            run.generation
            if run and is_replay
            else find_labelled(target.project_id, target.package_name, request.label)
        )
        return runnable(
            target.package_name, prompt_in(open_generation(row).package, target, decision.reach)
        )


def catalog_of(document: GenerationDocument) -> Catalog:
    prompts = [
        CatalogPrompt(
            prompt.id,
            prompt.name,
            prompt.description,
            [
                CatalogParameter(each.name, each.description, each.required)
                for each in _by_name(prompt)
            ],
        )
        for prompt in sorted(document.package.prompts, key=lambda prompt: prompt.id)
    ]
    return Catalog(document.project_id, document.package.name, True, document.state, prompts)


def runnable(package_name: str, prompt: Prompt) -> RunnablePrompt:
    parameters = [
        TypedParameter(
            each.name,
            each.description,
            each.required,
            prompt.type_of(each),
            each.is_json,
            each.is_media,
        )
        for each in _by_name(prompt)
    ]
    answer_schema = _VECTOR if prompt.is_embedding else prompt.output_schema
    return RunnablePrompt(
        f"{package_name}/{prompt.id}",
        prompt.name,
        prompt.description,
        parameters,
        input_schema=_input_schema(prompt),
        output_schema=for_callers(answer_schema, keeps_descriptions=False),
        tools=[each.name for each in prompt.tool_definitions],
        caller_tools=prompt.caller_tools,
        caller_system=prompt.caller_system,
        is_embedding=prompt.is_embedding,
    )


def _input_schema(prompt: Prompt) -> dict[str, Any]:
    written = msgspec.json.decode(prompt.dotprompt.input_schema) if prompt.dotprompt else {}
    schema: dict[str, Any] = for_callers(written, keeps_descriptions=True)
    properties = {}
    for each in prompt.parameters:
        rules = schema.get("properties", {}).get(each.name) or {}
        description = each.description or ("An https or data: URL." if each.is_media else None)
        usual = {} if each.is_json else {"type": "string"}
        if not isinstance(rules, dict) or not rules.keys() - {"description"}:
            rules = usual
        properties[each.name] = rules | given(description=description)
    required = [each.name for each in prompt.parameters if each.required]
    closed = {"required": required, "additionalProperties": False}
    return schema | {"type": "object", "properties": properties, **closed}


def _runnable_after(request: ListRunnablePrompts, reach: Reach) -> Iterator[tuple[str, Prompt]]:
    last_package, _, last_id = (request.after or "").partition("/")
    heads = Head.objects.filter(
        project_id=request.project_id,
        generation__state=State.ACTIVE,
        package_name__gte=last_package,
    )
    names = heads.order_by("package_name").values_list("package_name", flat=True)
    for name, prompt in _runnable_in(request.project_id, names, reach):
        if name != last_package or prompt.id > last_id:
            yield name, prompt


def _runnable_in(
    project_id: str, names: Iterable[str], reach: Reach
) -> Iterator[tuple[str, Prompt]]:
    for name in in_turns(filter(reach.has_package, names)):
        document = read_live_document(project_id, name)
        if document and document.state == State.ACTIVE:
            prompts = document.package.prompts
            yield from ((name, each) for each in prompts if reach.has_prompt(name, each.id))


def _by_name(prompt: Prompt) -> list[Parameter]:
    return sorted(prompt.parameters, key=lambda each: (each.name.lower(), each.name))


def _action(caller: Caller, request: Operation[Any], target: str | None) -> Action:
    action = Action.of(caller, request, target=target, local_users_only=True)
    if caller.door is not Door.HTTP:
        action.operation = "prompt.inspect"  # QingLong names the operation after the door.
    return action
