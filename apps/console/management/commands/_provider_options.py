"""The options that describe a provider and its key, shared by several actions."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace

from apps.console.management.commands._route_options import add_route_options, route_changes
from apps.gateway.providers import Settings
from qinglong.core.commands import given, positive_integer
from qinglong.core.documents import read_document
from qinglong.core.secret_input import piped_secret, typed_secret


def add_provider_options(parser: ArgumentParser, *, new: bool) -> None:
    parser.add_argument("name", metavar="NAME")
    parser.add_argument(
        "--base-url", required=new, metavar="URL", help="as its docs give it; /v1 is never added"
    )
    parser.add_argument(
        "--model",
        dest="models",
        action="extend",
        nargs="+",
        required=new,
        metavar="M",
        help="the models that may be used; the first is the default",
    )
    if not new:
        parser.add_argument(
            "--add-model", action="extend", nargs="+", metavar="M", help="allow further models"
        )
    parser.add_argument(
        "--api", choices=["openai", "anthropic", "azure"], help="its protocol (default: openai)"
    )
    parser.add_argument("--api-version", metavar="DATE", help="Anthropic's (default: 2023-06-01)")
    parser.add_argument(
        "--allow-http", action=BooleanOptionalAction, help="permit plain HTTP beyond this host"
    )
    parser.add_argument(
        "--max-response-bytes", type=positive_integer, metavar="N", help="default: 8 MiB"
    )
    add_route_options(parser)
    tuning = parser.add_argument_group("model options, for a server that needs them")
    tuning.add_argument(
        "--for-model", action="append", metavar="M", help="apply these to M alone (default: to all)"
    )
    tuning.add_argument(
        "--token-limit-field",
        choices=["max_tokens", "max_completion_tokens"],
        help="the name under which the output limit is sent",
    )
    tuning.add_argument(
        "--stream-usage", action=BooleanOptionalAction, help="ask for token counts in a stream"
    )
    tuning.add_argument(
        "--structured-output",
        choices=["schema", "json", "none"],
        help="how much of a typed answer the server can enforce",
    )
    tuning.add_argument(
        "--temperature", action=BooleanOptionalAction, help="whether it takes a temperature"
    )
    tuning.add_argument(
        "--reasoning-first",
        action=BooleanOptionalAction,
        help="whether its text begins with reasoning that ends in </think> but has no <think>",
    )
    tuning.add_argument("--extra-body", metavar="JSON", help="further fields for every request")


def provider_settings(options: Namespace) -> Settings:
    extra_body = options.extra_body and read_document(options.extra_body, dict, "--extra-body")
    return Settings(
        fields=given(
            baseUrl=options.base_url,
            models=options.models,
            api=options.api,
            apiVersion=options.api_version,
            allowHttp=options.allow_http,
            maxResponseBytes=options.max_response_bytes,
        ),
        added_models=getattr(options, "add_model", None) or [],
        model_options=given(
            tokenLimitField=options.token_limit_field,
            structuredOutput=options.structured_output,
            streamUsage=options.stream_usage,
            temperature=options.temperature,
            reasoningFirst=options.reasoning_first,
            extraBody=extra_body,
        ),
        options_for=options.for_model or [],
        route=route_changes(options),
    )


def add_key_options(parser: ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--key-stdin", action="store_true", help="read the key from stdin instead of asking"
    )
    source.add_argument("--no-key", action="store_true", help="the server needs no key")


def provider_key(options: Namespace) -> str | None:
    if options.no_key:
        return None
    if options.key_stdin:
        return piped_secret()
    otherwise = "Pipe the key in with --key-stdin, or pass --no-key."
    return typed_secret(f"API key for {options.name}: ", otherwise=otherwise)
