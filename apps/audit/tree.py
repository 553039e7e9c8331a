"""The tree of all sealed rows, and its signed checkpoints. It follows the chain of seals."""

import struct
from collections.abc import Iterator, Sequence
from operator import attrgetter

import msgspec

from apps.audit.bundles import Stretch, leaf_of
from apps.audit.markers import last_marker
from apps.audit.merkle import Tree, leaf_hash, subtrees_of
from apps.audit.models import Checkpoint, PruneMarker, TreeGrowth, TreeLeaves
from apps.audit.notes import Signer, TreeHead, sign_note
from apps.audit.sealing import is_authentic
from apps.audit.verifying import Tampering, broken_from, read_batch
from qinglong.core.concurrency import yield_to_other_requests
from qinglong.core.database import batches_by_key, insert_unless_overtaken
from qinglong.core.keyrings import Keyring, KeyringFile
from qinglong.core.refusals import Reason, Refusal, invalid, suggest

# C2SP has every reader accept this many.
MAX_SIGNATURES = 16
# The id of a leaf that stands for a row of which nothing was left but its seal.
NO_ROW = 0

# A row's id, and its leaf's hash.
Leaf = tuple[int, bytes]

_LEAF = struct.Struct(">q32s")
# Stored MACs depend on this order.
_signed_values = attrgetter(
    "number",
    "seal_digest",
    "last_row_id",
    "earliest_ms",
    "latest_ms",
    "start",
    "size",
    "subtrees",
    "frontier",
)


def signers_of(keyring: Keyring) -> list[Signer]:
    """The active key first, then each earlier one.

    Each is derived from an audit key, so every root and backup has it, and they rotate together.
    No other message under that key begins as this one does, so no stored MAC gives it away.
    """
    name = f"qinglong/audit/{keyring.installation_id}"
    numbers = [number for number in reversed(keyring.numbers) if number <= keyring.active]
    return [Signer(name, bytes.fromhex(keyring.mac(b"signing-key@v1", each))) for each in numbers]


def public_keys() -> list[str]:
    return [str(signer.public_key) for signer in signers_of(KeyringFile.AUDIT.read())]


def sign(text: str, signers: Sequence[Signer]) -> str:
    """Earlier keys sign too, so that the one which an auditor holds outlasts a rotation."""
    return sign_note(text, signers[:MAX_SIGNATURES])


def signed_checkpoint(growth: TreeGrowth, signers: Sequence[Signer]) -> str:
    head = TreeHead(signers[0].public_key.name, growth.size, _tree_after(growth).root)
    return sign(head.text, signers)


def grow_tree() -> None:
    """Add the rows of each seal that the tree lacks, whichever version made that seal."""
    while True:
        previous = TreeGrowth.objects.order_by("number").last()
        later = Checkpoint.objects.filter(number__gt=previous.number if previous else 0)
        if (checkpoint := later.order_by("number").first()) is None:
            return
        insert_unless_overtaken(*_growth_by(checkpoint, previous))
        yield_to_other_requests()


def growth_at(seal: Checkpoint) -> TreeGrowth:
    """Call after `grow_tree`."""
    return TreeGrowth.objects.filter(number__lte=seal.number).latest("number")


def growths_through(last: TreeGrowth) -> Iterator[TreeGrowth]:
    growths = TreeGrowth.objects.filter(number__lte=last.number)
    for batch in batches_by_key(growths, "number", 200, attrgetter("number")):
        yield from batch


def leaves_of(growth: TreeGrowth) -> list[Leaf]:
    """Empty if they were pruned, or are not what they were."""
    packed = TreeLeaves.objects.filter(number=growth.number).values_list("packed").first()
    if not packed or not isinstance(packed[0], bytes) or len(packed[0]) % _LEAF.size:
        return []
    leaves = list(_LEAF.iter_unpack(packed[0]))
    subtrees = subtrees_of(growth.start, [hashed for _, hashed in leaves])
    return leaves if subtrees == _split(growth.subtrees) else []


def stretch_of(growth: TreeGrowth, leaves: Sequence[Leaf], shown: set[int]) -> Stretch:
    """With no row to show, it sums its leaves up."""
    _require_authentic(growth)
    stretch = Stretch(start=growth.start, size=growth.size, last_row_id=growth.last_row_id)
    if shown and leaves:
        stretch.hashes = [hashed for _, hashed in leaves]
        stretch.row_ids = [row_id if row_id in shown else None for row_id, _ in leaves]
    else:
        stretch.subtrees = _split(growth.subtrees)
    return stretch


def stretch_for_archive(seal: Checkpoint, row_ids: set[int]) -> Stretch:
    growth = growth_at(seal)
    stretch = stretch_of(growth, leaves_of(growth), row_ids)
    previous = TreeGrowth.objects.filter(number__lt=growth.number).order_by("number").last()
    stretch.frontier = _tree_after(previous).frontier
    return stretch


def check_growth(
    growth: TreeGrowth, leaves: Sequence[Leaf], marker: PruneMarker, first_row_id: int
) -> Tampering | None:
    name = f"checkpoint {growth.number}"
    if not Checkpoint.objects.filter(number=growth.number, digest=growth.seal_digest).exists():
        return broken_from(first_row_id, f"The tree holds a {name} that the chain does not")
    if not leaves and not marker.covers(growth.last_row_id, growth.number):
        return broken_from(first_row_id, f"The tree's hashes for {name} were changed or removed")
    if growth.number > marker.through_checkpoint and NO_ROW in dict(leaves):
        return broken_from(first_row_id, f"Rows up to {name} were gone before the tree took them")
    return None


def check_tree(kept: Sequence[TreeHead]) -> Tampering | None:
    """The rows themselves are checked against the chain, to which this ties the tree."""
    keyring = KeyringFile.AUDIT.read()
    if any(head.origin != signers_of(keyring)[0].public_key.name for head in kept):
        raise invalid("That checkpoint is of another installation.")
    marker, last = last_marker(keyring), TreeGrowth.objects.order_by("number").last()
    unmet, size, row_id = {(head.size, head.root) for head in kept}, 0, 1
    for growth in growths_through(last) if last else []:
        if not _is_signed(growth, keyring) or growth.start != size:
            return broken_from(row_id, f"The tree at checkpoint {growth.number} was changed")
        if finding := check_growth(growth, leaves_of(growth), marker, row_id):
            return finding
        unmet.discard((growth.size, _tree_after(growth).root))
        size, row_id = growth.size, growth.last_row_id + 1
    if not unmet:
        return None
    rows = min(unmet)[0]
    message = f"The tree does not extend the kept one of {rows:,} rows: it was cut or rewritten."
    return Tampering("chain_broken", row_id, message)


def _growth_by(
    seal: Checkpoint, previous: TreeGrowth | None
) -> tuple[list[TreeGrowth], list[TreeLeaves]]:
    tree, keyring = _tree_after(previous), KeyringFile.AUDIT.read()
    _, entries, found = read_batch(seal)
    rows = {row["id"]: row for row in found}
    leaves = [
        (row_id, leaf_hash(leaf_of(rows.get(row_id) or {"id": row_id, "seal": seal.digest})))
        for row_id, _ in entries
    ]
    # Version 0.2.0 pruned rows before there was a tree. Their seal takes their places.
    lacking = seal.total_rows - tree.size - len(leaves) if is_authentic(seal, keyring) else 0
    leaves += [(NO_ROW, leaf_hash(leaf_of({"seal": seal.digest})))] * lacking
    start, subtrees = tree.size, subtrees_of(tree.size, [hashed for _, hashed in leaves])
    tree.grow(start + len(leaves), subtrees)
    times_ms = [at_ms for row in found if isinstance(at_ms := row["occurred_at_ms"], int)]
    growth = TreeGrowth(
        number=seal.number,
        seal_digest=str(seal.digest),
        last_row_id=seal.last_row_id,
        earliest_ms=min(times_ms, default=0),
        latest_ms=max(times_ms, default=0),
        start=start,
        size=tree.size,
        subtrees=b"".join(subtrees).hex(),
        frontier=b"".join(tree.frontier).hex(),
        mac_key_id=keyring.active,
    )
    growth.mac = _mac_of(growth, keyring)
    packed = b"".join(_LEAF.pack(*leaf) for leaf in leaves)
    return [growth], [TreeLeaves(seal.number, packed)] if entries else []


def _tree_after(growth: TreeGrowth | None) -> Tree:
    if growth is None:
        return Tree()
    _require_authentic(growth)
    return Tree(growth.size, _split(growth.frontier))


def _require_authentic(growth: TreeGrowth) -> None:
    """Or whoever has the database could get any tree signed."""
    if not _is_signed(growth, KeyringFile.AUDIT.read()):
        raise Refusal(
            Reason.UNAVAILABLE,
            f"The tree at checkpoint {growth.number} was changed, or is under a key that this "
            "root lacks, so it is not signed.",
            hint=suggest("audit verify", lead="Bring this copy of the root up to date. If it is:"),
        )


def _is_signed(growth: TreeGrowth, keyring: Keyring) -> bool:
    return str(growth.mac_key_id) in keyring.keys and growth.mac == _mac_of(growth, keyring)


def _mac_of(growth: TreeGrowth, keyring: Keyring) -> str:
    message = msgspec.json.encode(["tree-growth@v1", *_signed_values(growth)])
    return keyring.mac(message, growth.mac_key_id)


def _split(hashes: str) -> list[bytes]:
    return [bytes.fromhex(hashes[at : at + 64]) for at in range(0, len(hashes), 64)]
