"""Packages, their generations, their templates, and how two generations differ."""

from django.http import HttpResponse

from apps.doors.admin.visits import Visit
from apps.packages.operations import DiffPackage, ListGenerations, ListPackages, ReadPackage

_LINE_KINDS = {"+": "added", "-": "removed", "@": "hunk"}


def packages(visit: Visit) -> HttpResponse:
    asked = ListPackages(project_id=visit.one_project(), after=visit.text("after") or None)
    return visit.show("packages", "Packages", page=asked.perform(visit.caller))


def history(visit: Visit) -> HttpResponse:
    name, after = visit.text("name"), visit.text("after") or None
    page = ListGenerations(name, project_id=visit.one_project(), after=after).perform(visit.caller)
    current = None if after else page.generations[0]
    return visit.show("package", f"Package {name}", page=page, name=name, current=current)


def templates(visit: Visit) -> HttpResponse:
    name, generation = visit.text("name"), visit.number("generation")
    source = ReadPackage(name, generation, project_id=visit.one_project()).perform(visit.caller)
    files = list(source.files.items())
    return visit.show("templates", f"{name}, generation {generation}", name=name, files=files)


def diff(visit: Visit) -> HttpResponse:
    name, old, new = visit.text("name"), visit.number("old"), visit.number("new")
    text = DiffPackage(name, old, new, project_id=visit.one_project()).perform(visit.caller).diff
    headers = (f"--- {old}/", f"+++ {new}/", "--- /dev/null", "+++ /dev/null")
    lines = [
        ("file" if line.startswith(headers) else _LINE_KINDS.get(line[:1], "same"), line)
        for line in text.split("\n")[:-1]
    ]
    return visit.show(
        "diff", f"{name}, from generation {old} to {new}", name=name, old=old, new=new, lines=lines
    )
