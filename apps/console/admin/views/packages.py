"""Packages, their generations, their templates, and how two generations differ."""

from django.http import HttpResponse

from apps.console.admin.selectors import catalog
from apps.console.admin.visits import Visit
from apps.packages.history import diff_generations, files_of, read_publication

_LINE_KINDS = {"+": "added", "-": "removed", "@": "hunk"}


def packages(visit: Visit) -> HttpResponse:
    page = catalog.page_of_packages(
        caller=visit.caller, project_id=visit.one_project(), number=visit.number("page", default=1)
    )
    return visit.show("packages", "Packages", page=page)


def history(visit: Visit) -> HttpResponse:
    name = visit.text("name")
    page = catalog.page_of_generations(
        caller=visit.caller,
        project_id=visit.one_project(),
        name=name,
        number=visit.number("page", default=1),
    )
    return visit.show("package", f"Package {name}", page=page, name=name)


def templates(visit: Visit) -> HttpResponse:
    name, generation = visit.text("name"), visit.number("generation")
    published = read_publication(
        caller=visit.caller, project_id=visit.one_project(), name=name, generation=generation
    )
    files = list(files_of(published.package).items())
    return visit.show("templates", f"{name}, generation {generation}", name=name, files=files)


def diff(visit: Visit) -> HttpResponse:
    name, old, new = visit.text("name"), visit.number("old"), visit.number("new")
    text = diff_generations(
        caller=visit.caller, project_id=visit.one_project(), name=name, old=old, new=new
    )
    headers = (f"--- {old}/", f"+++ {new}/", "--- /dev/null", "+++ /dev/null")
    lines = [
        ("file" if line.startswith(headers) else _LINE_KINDS.get(line[:1], "same"), line)
        for line in text.split("\n")[:-1]
    ]
    return visit.show(
        "diff", f"{name}, from generation {old} to {new}", name=name, old=old, new=new, lines=lines
    )
