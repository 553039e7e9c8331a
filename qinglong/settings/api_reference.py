"""The text that opens the API reference."""

INTRODUCTION = """\
A team publishes prompts once. Callers then find and run them, and see neither a template nor a
provider's key.

**Authentication.** Send `Authorization: Bearer TOKEN`. `ql3 access issue-token NAME` makes a token
for one project. A login, from `ql3 login`, acts as a person in all their projects. Routes outside
`/projects/{project_id}/` that change something need an installation owner's login. Every request
is audited.

**Running a prompt.** POST its `parameters` to its `executions`, with an `Idempotency-Key`. However
often you send one key, the model runs at most once. The prompt routes exist only if the server was
started with `--ai`.

**Refusals** are `{code, reason, message, hint}`. Match on `reason`. For an execution, `spent` says
whether the provider may have billed, and a `Retry-After` header marks a refusal as temporary.

**Lists** come a page at a time. Send a page's `next` as `after`, until it is null.

**Money** is in millionths of the currency that the prices were given in.

**The examples** run on an installation that has the provider `deepseek`, the package
`examples/ops`, the service `reporter` and the user `reviewer`. Ids that the server makes up, such
as a token's, must be replaced with your own.
"""
TAGS = {
    "prompts": "Finding and running prompts, and what became of a run.",
    "packages": "Reading what is published, and taking it back.",
    "releases": "Publishing, labels and canaries.",
    "access": "Projects, members, tokens and logins.",
    "providers": "Providers, their keys and their prices.",
    "budgets": "Ceilings on calls, tokens and cost.",
    "review": "The audit trail, the runs, and what a project has used.",
}
