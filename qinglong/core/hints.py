"""Making a hint's command safe to paste."""

import re

from django.conf import settings

from qinglong.core.identifiers import ID
from qinglong.core.refusals import Refusal

_ENDS_IN_PROJECT_COMMAND = re.compile(
    r"\bql3 (access (grant|issue-token|list|revoke-token|tokens)|budget|package (history|list)"
    r"|prompt|provider (add|check|list|policy|set-key))\b[^`]*\Z"
)


def aim_hint(refusal: Refusal, project_id: str) -> None:
    """Without --project, a pasted `set-key` would overwrite the key of the default project."""
    hint = refusal.hint or ""
    is_implied = project_id == settings.QL3_PROJECT == "default" or "--project" in hint
    if not is_implied and ID.fits(project_id) and _ENDS_IN_PROJECT_COMMAND.search(hint):
        refusal.hint = f"{hint} --project {project_id}"
