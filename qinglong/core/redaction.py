"""Keeping a token out of errors and audit rows, when somebody types it where a name goes."""

import re

TOKEN = re.compile(r"ql3c_([A-Za-z0-9][A-Za-z0-9._:-]{0,63})_[A-Za-z0-9_-]{43}")


def without_tokens(text: str) -> str:
    """Each token keeps its id, which is public, and is enough to revoke it by."""
    return TOKEN.sub(r"ql3c_\1_...", text)
