"""The pages that need no session: invitations, and signing in and out."""

import base64
from typing import Any
from urllib.parse import quote, urlencode

from django import forms
from django.conf import settings
from django.contrib import auth, messages
from django.contrib.auth.password_validation import validate_password
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import render
from django.utils.http import url_has_allowed_host_and_scheme

from apps.access import signing_in
from apps.access.invitations import find_invitation, totp_seed
from apps.access.models import Identity
from apps.access.throttle import Allowance
from apps.doors.admin.backend import source_network
from apps.doors.admin.visits import caller_of, link, notice
from qinglong.core.refusals import Reason, Refusal

ISSUER = "QingLong Prompts"

# axes counts by name, in the database. This bounds what one address can make it write there.
_attempts_by_network = Allowance(burst=30, per_minute=10)


def _code_field() -> forms.CharField:
    hints = {"inputmode": "numeric", "autocomplete": "one-time-code"}
    return forms.CharField(label="Code from your app", max_length=16, widget=forms.TextInput(hints))


def _password_field(label: str, autocomplete: str) -> forms.CharField:
    widget = forms.PasswordInput({"autocomplete": autocomplete})
    return forms.CharField(label=label, strip=False, max_length=1024, widget=widget)


class SignInForm(forms.Form):
    name = forms.CharField(
        max_length=255,
        strip=False,
        widget=forms.TextInput(
            {"autocomplete": "username", "autocapitalize": "none", "autofocus": True}
        ),
    )
    password = _password_field("Password", "current-password")
    code = _code_field()


class InvitationForm(forms.Form):
    password = _password_field("New password, of 12 characters or more", "new-password")
    repeated = _password_field("The same again", "new-password")
    code = _code_field()

    def clean_password(self) -> str:
        password: str = self.cleaned_data["password"]
        validate_password(password)
        if password != self.data.get("repeated"):
            raise forms.ValidationError("The two passwords differ.")
        return password


def sign_in(request: HttpRequest) -> HttpResponse:
    form = SignInForm(request.POST if request.method == "POST" else None)
    if form.is_valid():
        if not _attempts_by_network.take(source_network(request)):
            return _slow_down(request, 60)
        if identity := auth.authenticate(request, **form.cleaned_data):
            auth.login(request, identity)
            return HttpResponseRedirect(_destination(request))
        form.add_error(None, "The name, password or code is wrong. Try again with the next code.")
    facts = {"title": "Sign in", "form": form}
    return render(request, "console/sign_in.html", facts, status=400 if form.errors else 200)


def sign_out(request: HttpRequest) -> HttpResponse:
    if request.method == "POST" and isinstance(request.user, Identity):
        signing_in.sign_out(caller=caller_of(request), identity=request.user)
        auth.logout(request)
    return HttpResponseRedirect(link("login"))


def accept(request: HttpRequest, secret: str) -> HttpResponse:
    if (enrolment := find_invitation(secret)) is None:
        message = "It has been used or replaced, or has expired. Ask for a new one."
        return notice(request, "This invitation no longer works", message, status=404)
    form = InvitationForm(request.POST if request.method == "POST" else None)
    if form.is_valid():
        try:
            identity = signing_in.accept_invitation(
                caller=caller_of(request),
                secret=secret,
                password=form.cleaned_data["password"],
                code=form.cleaned_data["code"],
            )
        except Refusal as refusal:
            if refusal.reason is not Reason.INVALID_REQUEST:
                raise
            form.add_error(None, refusal.message)
        else:
            auth.login(request, identity, settings.AUTHENTICATION_BACKENDS[-1])
            messages.success(request, "You are in. From now on, use your password and a code.")
            return HttpResponseRedirect(link("index"))
    name = enrolment.identity.name
    key = base64.b32encode(totp_seed(enrolment)).decode()
    facts = {
        "title": "Set up your sign-in",
        "form": form,
        "name": name,
        "key": " ".join(key[start : start + 4] for start in range(0, len(key), 4)),
        "qr_code": _qr_code(name, key),
    }
    return render(request, "console/invitation.html", facts, status=400 if form.errors else 200)


def locked_out(request: HttpRequest, response: Any, credentials: dict[str, str]) -> HttpResponse:
    """What django-axes answers in place of the sign-in page."""
    try:
        signing_in.record_failed_sign_in(
            caller=caller_of(request), name=credentials["name"], cause="locked_out"
        )
    except Refusal as refusal:
        return notice(request, "Unavailable", refusal.message, status=503)
    return _slow_down(request, int(settings.AXES_COOLOFF_TIME.total_seconds()))


def stale_form(request: HttpRequest, reason: str = "") -> HttpResponse:
    message = (
        "It is out of date, or came from another address than QL3_PUBLIC_URL. "
        "Go back, reload the page and try again."
    )
    return notice(request, "That form was not accepted", message, status=403)


def not_found(request: HttpRequest) -> HttpResponse:
    return notice(request, "Not found", "There is no such page.", status=404)


def _slow_down(request: HttpRequest, seconds: int) -> HttpResponse:
    wait = f"{seconds // 60} minutes" if seconds > 60 else "a minute"
    response = notice(request, "Too many attempts", f"Try again in {wait}.", status=429)
    response["retry-after"] = seconds
    return response


def _destination(request: HttpRequest) -> str:
    wanted = request.GET.get("next", "")
    is_ours = wanted.startswith(link("index")) and url_has_allowed_host_and_scheme(wanted, None)
    return wanted if is_ours else link("index")


def _qr_code(name: str, key: str) -> str:
    import segno  # A worker rarely needs it.

    # A colon would end the issuer, and a long name would make the code too dense to scan.
    label = quote(f"{ISSUER}:{name.replace(':', ' ')[:40]}", safe=":")
    query = urlencode({"secret": key, "issuer": ISSUER}, quote_via=quote)
    code = segno.make(f"otpauth://totp/{label}?{query}")
    return code.svg_inline(omitsize=True, light="#fff", title="QR code")
