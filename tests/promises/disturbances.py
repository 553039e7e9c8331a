"""Getting between a command's transactions: to do something else there, or to end the command."""

from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

from django.db import connection, transaction
from django.db.backends.base.base import BaseDatabaseWrapper


class Crash(NamedTuple):
    # From 1.
    commit: int
    is_committed: bool


class Crashed(BaseException):
    pass


@contextmanager
def crashing(crash):
    """From then on nothing commits, so no clean-up can do what a killed process could not."""
    commit, count = BaseDatabaseWrapper.commit, 0

    def commit_or_crash(database):
        nonlocal count
        count += 1
        if count < crash.commit:
            return commit(database)
        if (count, True) == crash:
            commit(database)
        else:
            database.rollback()
        raise Crashed

    with mock.patch.object(BaseDatabaseWrapper, "commit", commit_or_crash):
        yield


@contextmanager
def before_each_transaction(action):
    enter = transaction.Atomic.__enter__

    def act_and_enter(atomic):
        if not connection.in_atomic_block:
            action()
        return enter(atomic)

    with mock.patch.object(transaction.Atomic, "__enter__", act_and_enter):
        yield
