"""What does each feature cost in CPU, for a small input and for a large one?

    python -m benchmarks.features

A command's figure is its whole process. A request's is the server's, with one worker on SQLite.
Each is taken once, so expect some noise.
"""

import json
import random
import resource
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from string import ascii_lowercase
from typing import Any, NamedTuple

from benchmarks.instant_provider import instant_provider
from benchmarks.past_runs import add_past_runs
from benchmarks.processes import family_cpu_seconds
from qinglong.core.clock import DAY_MS
from tests.support.admin import Visitor
from tests.support.server import PROJECT, Server
from tests.support.site import Site, write_package


class Size(NamedTuple):
    prompts: int
    lines_in_a_prompt: int
    # In one further prompt, two lines each.
    examples: int
    cases: int
    runs: int


SMALL, LARGE = Size(1, 2, 2, 1, 1), Size(127, 150, 2000, 500, 20_000)
PARAMETERS = [f"value{number}" for number in range(15)]


def main() -> None:
    with instant_provider() as url:
        small, large = (dict(measure(url, size)) for size in (SMALL, LARGE))
    print(f"Small: {SMALL}\nLarge: {LARGE}\n{'CPU, ms':<40}{'small':>8}{'large':>8}")
    for name in small:
        print(f"{name:<40}{1000 * small[name]:8.0f}{1000 * large[name]:8.0f}")


def measure(provider_url: str, size: Size) -> Iterator[tuple[str, float]]:
    with ExitStack() as stack:
        site = Site(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        site.ok("init")
        site.add_provider(provider_url, models=["instant"])
        for name, words in commands(site, size):
            yield name, command_seconds(site, words)
        token = site.add_member("author", "owner").token
        server = stack.enter_context(Server(site, "--ai", "--workers", "1"))
        yield "prompt list, remote", command_seconds(site.through(server.url, token), "prompt list")
        for name, send in requests(stack, site, server, token):
            before = family_cpu_seconds(server.process.pid)
            send().raise_for_status()
            yield name, family_cpu_seconds(server.process.pid) - before


def commands(site: Site, size: Size) -> Iterator[tuple[str, str]]:
    """In order, since each leaves what the next needs."""
    write_folder(site.folder / "notes", size, wording="Question")
    yield "--help", "--help"
    yield "package check", "package check notes"
    yield "package publish", "package publish notes"
    site.ok("prompt", "execute", "notes/p0", "-p", "text=Hi")
    add_past_runs(site, size.runs, span_ms=10 * DAY_MS)
    write_folder(site.folder / "notes", size, wording="Input")
    yield "package publish --label", "package publish notes --label next"
    yield "package diff, of a rewrite", "package diff notes 1 2"
    yield "package promote --expect", "package promote notes next --expect notes"
    yield "package rollback", "package rollback notes"
    yield "package pull", "package pull notes pulled"
    yield "package test", "package test notes"
    items = "".join(json.dumps({"text": f"Item {number}"}) + "\n" for number in range(size.cases))
    (site.folder / "items.jsonl").write_text(items)
    for name in ("prompt batch", "prompt batch, resumed"):
        yield name, "prompt batch notes/p0 --input items.jsonl --out answers.jsonl"
    site.ok("runs", "summary")  # The first look adds up the copied runs, once for all.
    for words in ("prompt list", "runs list", "runs summary", "doctor"):
        yield words, words


def requests(
    stack: ExitStack, site: Site, server: Server, token: str
) -> Iterator[tuple[str, Callable[[], Any]]]:
    api = stack.enter_context(server.client(token))
    admin = stack.enter_context(Visitor(server)).enrol(site, "author")
    api.get(f"{PROJECT}/runs")  # So that no figure holds the worker's first imports.
    for path in ("prompts", "prompts/openapi.json", "openai/v1/models", "runs", "run-summary"):
        yield f"GET {path}", partial(api.get, f"{PROJECT}/{path}")
    packed = site.ok("package", "pack", "notes")
    yield "PUT a package", partial(api.put, f"{PROJECT}/packages/notes", json=packed)
    yield "Admin: overview", admin.page
    yield "Admin: executions", partial(admin.page, "executions/")
    yield (
        "Admin: a rewrite's diff",
        partial(admin.page, "packages/diff/", name="notes", old=1, new=2),
    )
    yield "Admin: the editor", partial(admin.page, "packages/edit/", name="notes")
    path, files = "prompts/p0.prompt", packed["files"]
    draft = {"files": files, "changes": {path: f"{files[path]}Be brief."}, "path": path}
    csrf = {"x-csrftoken": admin.cookies["ql3_csrf"]}
    check = partial(admin.post, "/admin/packages/edit/check/?name=notes", json=draft, headers=csrf)
    yield "Admin: a check while typing", check


def command_seconds(site: Site, words: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    finished = site.run(*words.split())
    assert finished.status == 0, finished
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def write_folder(folder: Path, size: Size, *, wording: str) -> None:
    """`wording` opens every line of text, so another one makes a rewrite."""
    chance = random.Random(0)

    def line() -> str:
        words = ("".join(chance.choices(ascii_lowercase, k=5)) for _ in range(10))
        return f"{wording}: {' '.join(words)}\n"

    prompts = write_package(folder) / "prompts"
    (prompts / "_closing.prompt").write_text(line())
    for number in range(size.prompts):
        fields = "".join(f"    {name}?: string, For prompt {number}\n" for name in PARAMETERS)
        text = "".join(line() for _ in range(size.lines_in_a_prompt))
        tags = "".join("{{#if NAME}}{{NAME}}{{/if}}\n".replace("NAME", name) for name in PARAMETERS)
        header = f"---\ninput:\n  schema:\n    text: string\n{fields}---\n"
        (prompts / f"p{number}.prompt").write_text(header + text + tags + "{{> closing}}{{text}}\n")
    examples = (f"{line()}Label: {chance.randrange(150)}\n" for _ in range(size.examples))
    (prompts / "examples.prompt").write_text("".join(examples) + "{{text}}\n")
    (folder / "tests").mkdir(exist_ok=True)
    rows = "".join(f"Case {number},icontains:well\n" for number in range(size.cases))
    (folder / "tests/p0.csv").write_text(f"text,__expected\n{rows}")


if __name__ == "__main__":
    main()
