"""Taking one consistent copy of the root, while commands run."""

import os
import shutil
import sqlite3
import stat
import tempfile
from contextlib import closing
from pathlib import Path

import msgspec
from django.db import connection

from apps.access.callers import Caller
from apps.access.guard import Action
from apps.access.roles import Permission
from apps.installation.backups.archive import Index, is_plain_name, write_archive
from apps.installation.backups.layout import DATABASE, MANIFEST, is_transient, require_sqlite
from apps.installation.schema import is_sound
from apps.prompts.keeping import erase_all_expired
from apps.prompts.models import KeptAnswer
from qinglong.core.clock import now_ms
from qinglong.core.files import file_errors, locked_folder, sync_folder
from qinglong.core.keyrings import KeyringFile
from qinglong.core.refusals import invalid
from qinglong.core.root import paths
from qinglong.core.storage_faults import StorageFault


class Backup(msgspec.Struct, frozen=True):
    index: Index
    # What is not a plain file, or has a name that the archive cannot hold.
    skipped: list[str]


def take_backup(*, caller: Caller, path: Path) -> Backup:
    require_sqlite("backup")
    with Action(caller, "installation.backup", None, Permission.INSTALLATION_MANAGE).reading():
        _check_destination(path)
        for file in KeyringFile:
            file.read()  # Without one of them, the archive could not be restored.
    erase_all_expired(KeptAnswer.objects.all())
    # Beside the archive: /tmp may be a router's memory, and a rename must stay on one disk.
    with (
        file_errors(path, what="The backup", verb="written"),
        tempfile.TemporaryDirectory(prefix=".ql3-backup-", dir=path.parent) as scratch,
    ):
        copy, draft = Path(scratch, "root"), Path(scratch, "archive")
        backup = _copy_root(copy)
        write_archive(draft, backup.index, copy)
        _check_destination(path)
        draft.rename(path)
        sync_folder(path.parent)
    return backup


def _check_destination(path: Path) -> None:
    if os.path.lexists(path):
        raise invalid(f"{path} already exists.", hint="Name a new file, such as one with the date.")
    if not path.parent.is_dir():
        raise invalid(f"There is no folder {path.parent}.")
    if path.resolve().is_relative_to(paths().root.resolve()):
        message = "A backup cannot lie inside the root, or each would hold all the earlier ones."
        raise invalid(message, hint="Write it to another folder, best on another disk.")


def _copy_root(copy: Path) -> Backup:
    copy.mkdir()
    # Under the lock no command is between its commit and its change to a key file or the manifest.
    with locked_folder(paths().root):
        index = Index(taken_at_ms=now_ms(), files={DATABASE: 0o600})
        _copy_database(copy / DATABASE)
        sources, skipped = _files_of_root()
        for name, source in sources.items():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            with file_errors(source, what=f"The root's {name}", verb="copied"):
                try:
                    mode = stat.S_IMODE(source.stat().st_mode) & 0o700
                    shutil.copyfile(source, copy / name)
                except FileNotFoundError:
                    continue  # Scripts write command files into the root, and remove them.
            index.files[name] = mode
    return Backup(index, skipped)


def _copy_database(target: Path) -> None:
    """SQLite's online backup reads one snapshot, and makes no writer wait."""
    connection.ensure_connection()
    with connection.wrap_database_errors, closing(sqlite3.connect(target)) as copy:
        connection.connection.backup(copy)
        if not is_sound(copy):
            raise StorageFault("The database is damaged, so no backup was written.")


def _files_of_root() -> tuple[dict[str, Path], list[str]]:
    root = paths().root
    # Ours are read through a symlink. Another might lead anywhere.
    ours = [*(file.path for file in KeyringFile), paths().credential, paths().env_file]
    sources = {str(path.relative_to(root)): path for path in ours}
    if paths().manifest.exists():
        sources[MANIFEST] = paths().manifest
    skipped = []
    for path in sorted(root.rglob("*")):
        name = str(path.relative_to(root))
        if name in (DATABASE, *sources) or is_transient(name) or path == paths().peppers:
            continue
        if path.is_file() and not path.is_symlink() and is_plain_name(name):
            sources[name] = path
        elif path.is_symlink() or (path.exists() and not path.is_dir()):
            skipped.append(name.encode(errors="backslashreplace").decode())
    return sources, skipped
