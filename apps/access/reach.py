"""What a role that was granted with --only applies to. All else looks as if it did not exist."""

import msgspec


class Reach(msgspec.Struct, frozen=True):
    # Each is PACKAGE or PACKAGE/PROMPT. With none, the role applies to the whole project.
    only: tuple[str, ...] = ()

    @classmethod
    def stored_as(cls, text: str | None) -> "Reach":
        return cls(tuple((text or "").split()))

    @property
    def packages(self) -> set[str]:
        return {each.partition("/")[0] for each in self.only}

    def has_package(self, name: str) -> bool:
        return not self.only or name in self.packages

    def has_prompt(self, package_name: str, prompt_id: str) -> bool:
        return not self.only or bool({package_name, f"{package_name}/{prompt_id}"} & set(self.only))
