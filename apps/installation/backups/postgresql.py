"""Dumping and loading a PostgreSQL database by its own programs, through pipes."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from typing import IO

from django.db import Error, connection

from qinglong.core.refusals import Reason, Refusal, invalid
from qinglong.core.terminal import one_line

_PIECE_BYTES = 256 * 1024
# Django's own, a limit that a long COPY could pass, and what `ps` must not show.
_NOT_PASSED_ON = {"server_side_binding", "tcp_user_timeout", "password", "sslpassword"}


@contextmanager
def postgresql_snapshot() -> Iterator[Iterator[bytes]]:
    """The moment is that of entering: pg_dump has its snapshot before it writes a byte."""
    options = ["--format=custom", "--compress=0"]  # The archive compresses it.
    with _running("pg_dump", *options, stdout=subprocess.PIPE) as (process, check):

        def read() -> bytes:
            assert process.stdout
            if not (piece := process.stdout.read(_PIECE_BYTES)):
                check()
            return piece

        yield chain([read()], iter(read, b""))


def require_empty_database() -> None:
    if tables := connection.introspection.table_names():
        raise invalid(
            f"The database already has tables, such as {tables[0]}. A restore never overwrites it.",
            hint="Create an empty database, and name it in QL3_DATABASE_URL.",
        )


@contextmanager
def loaded_dump(dump: IO[bytes]) -> Iterator[None]:
    """Load it into an empty database. If the block fails, empty the database again."""
    options = ["--single-transaction", "--no-owner", "--no-acl", "--no-tablespaces"]
    with _running("pg_restore", *options, stdin=subprocess.PIPE) as (process, check):
        assert process.stdin
        with suppress(BrokenPipeError), process.stdin:
            shutil.copyfileobj(dump, process.stdin, _PIECE_BYTES)
        check()
    try:
        yield
    except BaseException:
        with suppress(Error):
            _empty_database()
        raise


@contextmanager
def _running(
    program: str, *options: str, stdin: int = subprocess.DEVNULL, stdout: int = subprocess.DEVNULL
) -> Iterator[tuple["subprocess.Popen[bytes]", Callable[[], None]]]:
    """Yield the process, and a function that waits for its end and refuses if it failed."""
    from psycopg.conninfo import make_conninfo  # Needs the server extra.

    if not shutil.which(program):
        raise Refusal(Reason.UNAVAILABLE, f"{program} is not on PATH.", hint=_how_to_install())
    given = connection.settings_dict["OPTIONS"] | {"dbname": connection.settings_dict["NAME"]}
    target = make_conninfo(**{name: given[name] for name in given.keys() - _NOT_PASSED_ON})
    password = {"PGPASSWORD": given["password"]} if "password" in given else {}
    with (
        tempfile.TemporaryFile() as complaints,
        subprocess.Popen(
            [program, *options, "--no-password", "--dbname", target],
            stdin=stdin,
            stdout=stdout,
            stderr=complaints,
            env=os.environ | password | {"LC_ALL": "C"},
        ) as process,
    ):

        def check() -> None:
            if process.wait():
                complaints.seek(0)
                raise _failure(program, complaints.read(_PIECE_BYTES).decode(errors="replace"))

        try:
            yield process, check
        finally:
            process.kill()


def _failure(program: str, complaints: str) -> Refusal:
    """Only the error's own line, since those after it can quote a row."""
    errors = (line.partition(" error: ")[2] for line in complaints.splitlines())
    cause = one_line(next(filter(None, errors), "it gave no reason"))[:300]
    is_mismatch = "version" in cause or "unrecognized configuration parameter" in cause
    hint = _how_to_install() if is_mismatch else None
    return Refusal(Reason.UNAVAILABLE, f"{program} failed: {cause.rstrip('.')}.", hint=hint)


def _how_to_install() -> str:
    version = connection.get_database_version()[0]
    return (
        f"Put the client programs of PostgreSQL {version} on PATH. "
        f"On Debian: apt-get install postgresql-client-{version}"
    )


def _empty_database() -> None:
    connection.close()
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            cursor.execute(f"DROP TABLE {connection.ops.quote_name(table)} CASCADE")
        cursor.execute(
            "SELECT oid::regprocedure::text FROM pg_proc "
            "WHERE starts_with(proname, 'ql3_') AND pg_function_is_visible(oid)"
        )
        for (function,) in cursor.fetchall():
            cursor.execute(f"DROP FUNCTION {function}")
