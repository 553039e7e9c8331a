import pytest

from tests.support.in_process import InProcessSite
from tests.support.site import write_package


class Author:
    """Somebody with a package folder and no installation. Their prompt is prompts/main.prompt."""

    def __init__(self, tmp_path):
        self.rootless = InProcessSite(tmp_path)
        self.folder = write_package(tmp_path / "notes")

    def write(self, main, **partials):
        files = {"main": main} | {f"_{name}": text for name, text in partials.items()}
        for name, text in files.items():
            content = text.encode() if isinstance(text, str) else text
            (self.folder / f"prompts/{name}.prompt").write_bytes(content)
        return self

    def problems(self):
        finished = self.rootless.run("package", "check", self.folder, "--json")
        assert finished.reason == "invalid_request"
        return finished.json["message"]

    def preview(self, *flags, **values):
        words = [word for name, value in values.items() for word in ("-p", f"{name}={value}")]
        return self.rootless.run(
            "package", "preview", self.folder, "main", "--json", *words, *flags
        )

    def messages(self, **values):
        finished = self.preview(**values)
        assert finished.status == 0, finished
        return [(each["role"], each["content"]) for each in finished.json["messages"]]

    def text(self, **values):
        [(role, content)] = self.messages(**values)
        assert role == "user"
        return content


@pytest.fixture
def author(tmp_path):
    return Author(tmp_path)
