"""A drill's findings, printed as they are made."""


class Report:
    def __init__(self):
        self.failures = []
        self._passes = 0

    def note(self, text):
        print(f"      {text}", flush=True)

    def check(self, claim, holds, evidence=""):
        print(
            f"{'ok  ' if holds else 'FAIL'}  {claim}{f' ({evidence})' if evidence else ''}",
            flush=True,
        )
        if holds:
            self._passes += 1
        else:
            self.failures.append(claim)

    def none(self, claim, offenders, evidence=""):
        """The claim holds if there are no offenders. A few of them are shown."""
        offenders = sorted(map(str, offenders))
        shown = f"{len(offenders)}, such as {', '.join(offenders[:3])}" if offenders else evidence
        self.check(claim, not offenders, shown)

    def conclude(self):
        print(f"drill: {self._passes} passed, {len(self.failures)} failed")
        return 1 if self.failures else 0
