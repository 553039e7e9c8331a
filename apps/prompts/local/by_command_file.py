"""Carrying out a command file, with QingLong's results and exit statuses."""

import sys
from typing import Any

import msgspec

from apps.access.callers import Caller, local_caller
from apps.prompts import command_files
from apps.prompts.catalog import read_catalog
from apps.prompts.local import documents
from apps.prompts.output_modes import retention_of
from apps.prompts.requests import Request, Target
from apps.prompts.status import read_status
from qinglong.core.hints import project_to_name
from qinglong.core.identifiers import ID
from qinglong.core.refusals import Reason, Refusal
from qinglong.core.reports import Exit, print_json, print_refusal, tell


def carry_out(command: command_files.CommandFile) -> Exit:
    try:
        print_json(_result(command), sys.stdout)
    except Refusal as refusal:
        project_id = project_to_name(ID.or_none(command.request.project_id))
        print_refusal(refusal, as_json=True, project_id=project_id)
        return Exit.REFUSED
    return Exit.DONE


def _result(command: command_files.CommandFile) -> dict[str, Any]:
    caller = msgspec.structs.replace(
        local_caller(None),
        request_id=command.request.request_id,
        event_id=command.request.audit_event_id,
        failure_event_id=command.request.failure_audit_event_id,
    )
    match command:
        case command_files.Inspect(request=asked):
            catalog = read_catalog(
                caller=caller, project_id=asked.project_id, package_name=asked.package_name
            )
            return documents.inspected(catalog)
        case command_files.Execute():
            return _execute(caller, command.request)
        case command_files.InspectExecution():
            target, request_id = _target(command.request), command.request.execution_request_id
            run = read_status(caller=caller, target=target, request_id=request_id)
            return documents.execution_inspected(target, request_id, run, with_outcome=False)
        case command_files.ReadOutput():
            return _read_output(caller, command.request)


def _read_output(caller: Caller, asked: command_files.ExecutionRequest) -> dict[str, Any]:
    from apps.prompts.outputs import read_output  # Loads cryptography.

    target, request_id = _target(asked), asked.execution_request_id
    try:
        result = read_output(caller=caller, target=target, request_id=request_id)
    except Refusal as refusal:
        if refusal.reason is not Reason.OUTPUT_NOT_FOUND:
            raise
        result = None
    return documents.output_read(target, request_id, result)


def _execute(caller: Caller, asked: command_files.ExecuteRequest) -> dict[str, Any]:
    from apps.prompts.local.running import execute_locally  # Loads httpx.

    keep_ms, retention_revision = retention_of(asked.output)
    request = Request(
        target=_target(asked),
        request_id=asked.request_id,
        trace_id=asked.trace_id,
        parameters=asked.parameters,
        provider=asked.provider,
        model=asked.model,
        max_output_tokens=asked.max_output_tokens,
        temperature=asked.temperature,
        timeout_ms=asked.timeout_ms,
        keep_ms=keep_ms,
        retention_revision=retention_revision,
    )
    result = execute_locally(caller, request)
    if result.warning:
        tell(result.warning)
    return documents.executed(request.target, result)


def _target(asked: command_files.ExecuteRequest | command_files.ExecutionRequest) -> Target:
    return Target(asked.project_id, asked.package_name, asked.prompt_id)
