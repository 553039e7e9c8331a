"""The bodies that the package routes answer with."""

from typing import Annotated

import msgspec

from apps.packages.models import State
from apps.packages.selectors import Summary


class _Response(msgspec.Struct, rename="camel", tag_field="schema"):
    project_id: str


class PackageListResponse(_Response, tag="qinglong/package-list@v1"):
    packages: list[Summary]
    next: Annotated[str, msgspec.Meta(description="Send as `after` for the next page.")] | None


class _OfGeneration(_Response):
    name: str
    generation: int
    state: State


class PackageSourceResponse(_OfGeneration, tag="qinglong/package-source@v1"):
    files: dict[str, str]


class PublishResponse(_OfGeneration, tag="qinglong/package-publish-response@v1"):
    changed: bool
    prompts: list[str]
    skipped: list[str]


class WithdrawResponse(_OfGeneration, tag="qinglong/package-withdraw-response@v1"):
    changed: bool
