"""One `package test`: stage the folder, run its cases in parallel, and collect the results."""

import sys
import time
from argparse import Namespace
from functools import partial
from itertools import islice, product
from pathlib import Path

from apps.cli.call_options import ExecutingBackend
from apps.cli.declaring import whole_list
from apps.cli.sending import Sender
from apps.cli.testing.cases import Case, read_suite
from apps.cli.testing.report import junit_xml
from apps.cli.testing.results import (
    CaseResult,
    GenerationResult,
    Status,
    SuiteResult,
    TrialResult,
    passing_less,
)
from apps.cli.testing.trials import NamedModel, Trials
from apps.formats.content import PACKED_SCHEMA, Package
from apps.formats.reading import Reading
from apps.packages.operations import LIVE
from apps.providers.operations import ListedProvider, ListProviders
from apps.releases.differences import breaking_refusal
from apps.releases.operations import StagePackage, Staging
from qinglong.core.clock import SECOND_MS
from qinglong.core.files import file_errors
from qinglong.core.identifiers import MODEL_NAME
from qinglong.core.refusals import Reason, invalid, suggest_in_project


def run_tests(
    backend: ExecutingBackend, reading: Reading, options: Namespace, *, refuses_breaking: bool
) -> SuiteResult:
    """Whatever can be refused is refused before anything is billed."""
    package, cases = reading.package, _cases_in(Path(options.dir), reading)
    models = _models(backend, options.models)
    request = StagePackage(
        package.name, PACKED_SCHEMA, reading.texts, project_id=backend.project_id
    )
    staged = backend.perform(request)
    if staged.breaks and refuses_breaking:
        raise breaking_refusal(staged.breaks)
    result = _run_suite(backend, package, cases, models, staged, options)
    result.warnings += [f"Going live needs --allow-breaking: {each}" for each in staged.breaks]
    if options.junit:
        _write_junit(options.junit, junit_xml(result))
    return result


def clear_junit(path: Path) -> None:
    """Call it first, so that the last run's report cannot be taken for this one's."""
    _write_junit(path, b"<testsuites/>\n")


def _cases_in(folder: Path, reading: Reading) -> list[Case]:
    if not folder.is_dir():
        raise invalid("A packed file holds no tests.", hint="Name the package's folder.")
    suite = read_suite(folder, reading.package)
    ids = [prompt.id for prompt in reading.package.prompts]
    if suite.strays:
        hint = f"Name a test file ID.yaml, after one of: {', '.join(ids)}."
        raise invalid("\n".join(suite.strays), hint=hint)
    if not suite.cases:
        hint = f"Write cases in tests/{ids[0] if ids else 'ID'}.yaml. `ql3 package new` shows how."
        raise invalid(f"Package {reading.package.name} has no tests.", hint=hint)
    return suite.cases


def _models(backend: ExecutingBackend, names: list[str | None] | None) -> list[NamedModel | None]:
    """None stands for the model that callers get."""
    if not names:
        return [None]
    providers = whole_list(backend, ListProviders(project_id=backend.project_id)).providers
    found = (None if name is None else _find_model(name, providers) for name in names)
    return list(dict.fromkeys(found))


def _find_model(name: str, providers: list[ListedProvider]) -> NamedModel:
    """A model's own name may hold a slash, and is enough if only one provider has it."""
    MODEL_NAME.check(name, "model's name")
    for provider in providers:
        model = name.removeprefix(f"{provider.name}/")
        # QingLong's manifests name models in the policy alone.
        if model != name and (model in provider.models or not provider.models):
            return NamedModel(provider.name, model)
    offered = [NamedModel(each.name, model) for each in providers for model in each.models]
    if len(same_name := [each for each in offered if each.model == name]) == 1:
        return same_name[0]
    # The name is not quoted: it may be a key, typed in the wrong place.
    choices = ", ".join(map(str, same_name or offered)) or "PROVIDER/MODEL"
    hint = suggest_in_project("provider list")
    raise invalid(f"Each --model must be one of: {choices}.", hint=hint)


def _write_junit(path: Path, content: bytes) -> None:
    with file_errors(path, what="The JUnit file", verb="written", reason=Reason.INVALID_REQUEST):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def _run_suite(
    backend: ExecutingBackend,
    package: Package,
    cases: list[Case],
    models: list[NamedModel | None],
    staged: Staging,
    options: Namespace,
) -> SuiteResult:
    started, warnings = time.monotonic(), []
    if untested := [p.id for p in package.prompts if p.id not in {c.prompt_id for c in cases}]:
        warnings.append(f"These prompts have no test: {', '.join(untested)}.")
    baseline = _baseline(staged, options.against, warnings)
    labels = {staged.generation: None} | ({baseline: options.against} if baseline else {})
    sender = Sender(options.concurrency)
    trials = Trials(sender, backend, staged, options)
    # Models and generations take turns, so that a provider's slow minute hits all.
    combinations = list(product(cases, labels, models))
    planned = [each for each in combinations for _ in range(options.repeat)]
    finished = iter(_run_trials(sender, backend, trials, planned))
    results: dict[int, list[CaseResult]] = {generation: [] for generation in labels}
    for case, generation, model in combinations:
        own = list(islice(finished, options.repeat))
        results[generation].append(CaseResult.of(case, str(model) if model else None, own))
    sides = [GenerationResult.of(number, labels[number], own) for number, own in results.items()]
    tested, other = sides[0], sides[-1]
    return SuiteResult(
        name=package.name,
        passed=all(case.status is Status.PASSED for case in tested.cases),
        tested=tested,
        against=other if baseline else None,
        regressed=passing_less(tested.cases, other.cases),
        improved=passing_less(other.cases, tested.cases),
        grading=trials.grading,
        graders=sorted(trials.graders),
        elapsed_ms=round((time.monotonic() - started) * SECOND_MS),
        warnings=warnings,
    )


def _baseline(staged: Staging, label: str | None, warnings: list[str]) -> int | None:
    if label is None:
        return None
    if (generation := staged.labels.get(label)) is None:
        if label != LIVE:
            hint = suggest_in_project("package history", staged.name)
            raise invalid(f"--against names no label of {staged.name}.", hint=hint)
        warnings.append("Nothing is live to compare with.")
    elif generation == staged.generation:
        warnings.append(f"The folder is the same as {label}, so there is nothing to compare.")
        return None
    return generation


def _run_trials(
    sender: Sender,
    backend: ExecutingBackend,
    trials: Trials,
    planned: list[tuple[Case, int, NamedModel | None]],
) -> list[TrialResult]:
    finished: dict[int, TrialResult] = {}

    def run(index: int, case: Case, generation: int, model: NamedModel | None) -> None:
        finished[index] = trials.run(case, generation, model)

    def progress(seconds: float) -> str:
        done = list(finished.values())
        unpassed = sum(trial.status is not Status.PASSED for trial in done)
        return f"Testing: {len(done)} of {len(planned)}, {unpassed} not passed ({seconds:.0f}s)"

    jobs = (partial(run, index, *each) for index, each in enumerate(planned))
    with sender:
        sender.run_in_parallel(jobs, progress=progress, adopt_thread=backend.adopt_thread)
    # Even a signal that came as the last call ended must stop a publication.
    if status := sender.signals.exit_status:
        sys.exit(status)
    return [finished[index] for index in range(len(planned))]
