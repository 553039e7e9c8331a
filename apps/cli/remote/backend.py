"""Performing a command's operations on a server."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import NoReturn

import msgspec

from apps.access.tokens import Token, read_credential_file
from apps.chat.openai_shapes import write_conversation
from apps.cli.remote.client import ApiClient, NoAnswer, checked_url
from apps.cli.remote.stored_login import read_login
from apps.formats.content import Parameter
from apps.prompts.operations import DescribePrompt, Executed
from apps.prompts.requests import Interruptible, Options, Request, Values
from qinglong.core.documents import MAX_EXECUTION_BYTES
from qinglong.core.fields import given
from qinglong.core.identifiers import ID
from qinglong.core.operations import Operation, ResultT
from qinglong.core.refusals import Reason, Refusal, Spent, invalid, suggest


class _Text(msgspec.Struct):
    text: str


class RemoteBackend(ExitStack):
    # The server names the project in its hints.
    project_for_hints = None

    def __init__(self, project_id: str | None, credential_file: Path | None) -> None:
        super().__init__()
        self._implied_project = os.environ.get("QL3_PROJECT") or "default"
        # None while the command has not asked for its project.
        self.project_used: str | None = None
        self._project_id = self._implied_project if project_id is None else project_id
        self._credential_file = credential_file
        self._uses_login = False

    @property
    def project_id(self) -> str:
        self.project_used = self._project_id
        return self._project_id

    def caller_on_host(self) -> NoReturn:
        if os.environ.get("QL3_URL") or os.environ.get("QL3_TOKEN"):
            hint = "Run it on the server's host, with QL3_URL and QL3_TOKEN unset."
        else:
            hint = "Run it on the server's host. For a root on this machine, set QL3_ROOT."
        raise invalid("That command runs on the host, and this `ql3` works on a server.", hint=hint)

    def perform(self, request: Operation[ResultT]) -> ResultT:
        with self._naming_the_login():
            return self._server.perform(request)

    def execute(
        self,
        request: Request,
        on_text: Callable[[str], None],
        interruptible: Interruptible,
        on_next_step: Callable[[str], None] = lambda text: None,
    ) -> Executed:
        try:
            with self._naming_the_login():
                ID.check(self.project_id, "project id")
                values = request.values(lambda: self._parameters_of(request, interruptible))
                with interruptible():
                    return self._run(request, values, {b"delta": on_text, b"step": on_next_step})
        except Refusal as refusal:
            refusal.spent = refusal.spent or Spent.NO
            raise

    def adopt_thread(self) -> None:
        """Each request has its own connection, so a thread has nothing to keep."""

    def finish_thread(self) -> None:
        """Each request has its own connection, so a thread leaves nothing to close."""

    @cached_property
    def _server(self) -> ApiClient:
        #: The server on which commands run, in place of this machine's root.
        url = os.environ.get("QL3_URL", "")
        #: The token for the server at `QL3_URL`. Without one, the stored login is used.
        text = os.environ.get("QL3_TOKEN", "").strip()
        if self._credential_file:
            text = read_credential_file(self._credential_file).text
        if text and not url:
            raise invalid(
                "A token is given, and QL3_URL is empty.",
                hint="Set QL3_URL to its server. To do without it, unset QL3_TOKEN.",
            )
        # A login goes only to the server that gave it.
        if not text and (login := read_login()) and url.strip().rstrip("/") in ("", login.url):
            url, text, self._uses_login = login.url, login.token, True
        if (token := Token.parse(text)) is None:
            problem = (
                "QL3_TOKEN holds no QingLong token."
                if text
                else "There is no token for that server."
            )
            hint = suggest("login", checked_url(url), lead="Set QL3_TOKEN, or:")
            raise Refusal(Reason.AUTHENTICATION_REQUIRED, problem, hint=hint)
        return ApiClient(url, token, implied_project=self._implied_project)

    @contextmanager
    def _naming_the_login(self) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            if self._uses_login and refusal.reason is Reason.AUTHENTICATION_REQUIRED:
                refusal.hint = suggest("login", self._server.url)
            raise

    def _parameters_of(self, request: Request, interruptible: Interruptible) -> Sequence[Parameter]:
        target, server = request.target, self._server
        describe = DescribePrompt(
            target.package_name,
            target.prompt_id,
            request.request_id,
            target.label,
            project_id=target.project_id,
        )
        try:
            with interruptible():
                prompt = server.perform(describe)
        except Refusal as refusal:
            if refusal.status not in (400, 401, 403, 404):
                raise
            return []  # The execution will be refused too, and say why in its own words.
        return prompt.declared_parameters()

    def _run(
        self, request: Request, values: Values, listeners: dict[bytes, Callable[[str], None]]
    ) -> Executed:
        body = given(
            target=str(request.target),
            label=request.target.label,
            testGeneration=request.generation,
            requestId=request.request_id,
            parameters=values,
            **write_conversation(request.conversation),
            stream=request.stream,
            **msgspec.to_builtins(Options(**Options.taken_from(request))),
        )
        # Always as events, whose comments keep proxies from hanging up on a slow model.
        path, accept = (
            f"/api/v3/projects/{self.project_id}/executions",
            {"accept": "text/event-stream"},
        )
        server = self._server
        try:
            with server.request(
                "POST", path, body=body, headers=accept, max_bytes=MAX_EXECUTION_BYTES
            ) as response:
                events = server.events_in(response)
                while (event := next(events))[0] in listeners:
                    listeners[event[0]](server.decode(event[1], _Text).text)
                if event[0] == b"error":
                    raise server.refusal_from(event[1])
                return server.decode(event[1], Executed)
        except NoAnswer as silence:
            silence.spent = Spent.MAYBE
            first_id = request.resend_of or request.request_id
            silence.hint = f"To learn how it ended, repeat it with --request-id {first_id}"
            raise
