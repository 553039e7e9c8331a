"""QingLong's `output` field, as command files and request bodies carry it."""

from qinglong.core.documents import Document


class RetentionPolicy(Document):
    revision: str
    retention_ms: int


class LiveOnly(Document, tag_field="mode", tag="live_only"):
    pass


class DurableArtifact(Document, tag_field="mode", tag="durable_artifact"):
    retention_policy: RetentionPolicy


OutputMode = LiveOnly | DurableArtifact


def retention_of(output: OutputMode | None) -> tuple[int | None, str | None]:
    """How long the answer is to be kept, and under which revision of the caller's policy."""
    if isinstance(output, DurableArtifact):
        return output.retention_policy.retention_ms, output.retention_policy.revision
    return None, None
