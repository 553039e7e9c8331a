"""Checks that this root's keys fit what the database holds."""

from apps.installation.doctor.findings import Finding, Findings
from apps.installation.keys.columns import COLUMNS, columns_under, in_batches, plaintext_of
from apps.installation.keys.usage import Kind, numbers_in_use
from qinglong.core.keyrings import KeyringFile

_UPDATE = "Bring this copy of the root up to date, or put the file back from a backup."


def check_key_numbers() -> Findings:
    for kind in Kind:
        for file in kind.files:
            yield from _compare(kind, file)
        if staged := kind.files[0].read().staged:
            message = f"The {kind} key {staged} is staged."
            yield Finding(message, f"ql3 keys activate {kind}", is_note=True)


def check_decryption() -> Findings:
    for column in COLUMNS:
        for batch in in_batches(column.rows()):
            keyring = column.keyring.read()  # After the rows, or a rotation could outrun it.
            for row in batch:
                if plaintext_of(row, keyring) is None:
                    yield Finding(f"{column.describe(row)} does not decrypt.", column.remedy(row))


def _compare(kind: Kind, file: KeyringFile) -> Findings:
    in_use, keyring = numbers_in_use(file), file.read()
    if missing := in_use - set(keyring.numbers):
        yield Finding(f"{file.value} lacks key {min(missing)}, which records need.", _UPDATE)
    elif max(in_use, default=0) > keyring.active:
        message = f"{file.value} is behind: key {max(in_use)} has been activated elsewhere."
        yield Finding(message, _UPDATE)
    elif columns_under(file) and min(in_use, default=keyring.active) < keyring.active:
        yield Finding(
            f"Rows are still encrypted with the old {kind} key {min(in_use)}.",
            f"Bring every copy of the root up to date, then: ql3 keys activate {kind}",
        )
