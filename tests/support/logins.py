"""Getting a login with no browser, for tests that are about something else."""

from apps.access.callers import BySession, ByToken, Caller, Door
from apps.access.logins import answer_login
from apps.access.models import Identity
from apps.access.operations import CollectLogin
from apps.access.tokens import Token


def login_of(name):
    waiting = Caller(door=Door.HTTP, proof=ByToken(Token.generate()))
    person = Caller(door=Door.ADMIN, proof=BySession(Identity.objects.get(name=name).id))
    answer_login(person, CollectLogin().perform(waiting).code, is_approved=True)
    return CollectLogin().perform(waiting).token
