"""Performing a command's operations on the local root. Django is loaded at the first of them."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from qinglong.core.bootstrap import loading, set_up_django
from qinglong.core.identifiers import ID
from qinglong.core.operations import Operation, ResultT
from qinglong.core.refusals import Refusal, project_to_name

if TYPE_CHECKING:
    from apps.access.callers import Caller
    from apps.prompts.operations import Executed
    from apps.prompts.requests import Interruptible, Request


class LocalBackend(ExitStack):
    def __init__(self, project_id: str | None, credential_file: Path | None) -> None:
        super().__init__()
        self.is_for_mcp = False
        # The ids that a command file chooses, as fields of the Caller.
        self.chosen_ids: dict[str, str] = {}
        # None while the command has not asked for its project.
        self.project_used: str | None = None
        self._named_project = project_id
        self._credential_file = credential_file
        self._implied_project: str | None = None
        self._has_executed = False

    @property
    def project_id(self) -> str:
        implied = self._open()
        self.project_used = implied if self._named_project is None else self._named_project
        return self.project_used

    @property
    def project_for_hints(self) -> str | None:
        if self._implied_project is None:
            return None
        return project_to_name(ID.or_none(self.project_id), self._implied_project)

    def caller_on_host(self) -> "Caller":
        self._open()
        from apps.access.callers import Door, local_caller

        caller = local_caller(self._credential_file)
        door = Door.MCP if self.is_for_mcp else Door.COMMAND
        return msgspec.structs.replace(caller, door=door, **self.chosen_ids)

    def perform(self, request: Operation[ResultT]) -> ResultT:
        return request.perform(self.caller_on_host())

    def execute(
        self,
        request: "Request",
        on_text: Callable[[str], None],
        interruptible: "Interruptible",
        on_next_step: Callable[[str], None] = lambda text: None,
    ) -> "Executed":
        caller = msgspec.structs.replace(self.caller_on_host(), request_id=request.request_id)
        with loading():
            from apps.gateway.pool import close_connections
            from apps.prompts.execution.lifecycle import authorizing, begin

        if not self._has_executed:
            self._has_executed = True
            self.callback(close_connections)
        with authorizing(caller, request.target.project_id, request.target) as action:
            execution = begin(action, request)
        with closing(execution):
            try:
                for piece in execution.pieces(interruptible, on_next_step):
                    on_text(piece)
                return execution.result().executed()
            except Refusal:
                from apps.quality.guarding import ask_guard_if_failed

                ask_guard_if_failed(execution.run)
                raise

    def adopt_thread(self) -> None:
        """This thread keeps its database connection from job to job, until the backend closes."""
        from qinglong.core.statements import current_database

        database = current_database()
        database.inc_thread_sharing()
        self.callback(database.close)

    def finish_thread(self) -> None:
        from django.db import connections

        connections.close_all()

    def _open(self) -> str:
        """Return the project that the settings imply."""
        if self._implied_project is None:
            set_up_django(with_server=False)
            from django.conf import settings

            from qinglong.core.database import storage_errors

            self._implied_project = str(settings.QL3_PROJECT)
            self.callback(self.finish_thread)
            self.enter_context(storage_errors())
        return self._implied_project
