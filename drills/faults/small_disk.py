"""A small disk that can really be filled: a tmpfs that only this drill's processes can see."""

import errno
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

INSIDE = "QL3_DRILL_HAS_OWN_MOUNTS"
# A disk cannot shrink below its use, which may grow by a WAL segment meanwhile.
_MARGIN_MEGABYTES = 24


def restart_with_own_mounts(arguments):
    """Linux only. Whatever is mounted then vanishes with the drill, however that ends."""
    as_user = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
    os.environ[INSIDE] = "1"
    os.execvp("unshare", ["unshare", "--mount", *as_user, sys.executable, *arguments])


class SmallDisk:
    """Use as a context manager. It belongs to the owner of the folder above it."""

    def __init__(self, folder, megabytes):
        self._folder = folder
        self._megabytes = megabytes

    def __enter__(self):
        self._folder.mkdir()
        owner = self._folder.parent.stat()
        options = f"size={self._megabytes}m,mode=700,uid={owner.st_uid},gid={owner.st_gid}"
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", self._folder], check=True)
        return self

    def __exit__(self, *exception):
        subprocess.run(["umount", "--lazy", self._folder], check=True)

    @contextmanager
    def full(self):
        filler = self._folder / "filler"
        # Shrunk first: writing all of it would take longer than a round of requests lasts.
        self._resize(shutil.disk_usage(self._folder).used // 2**20 + _MARGIN_MEGABYTES)
        try:
            with filler.open("wb", buffering=0) as file:
                try:
                    while True:
                        file.write(bytes(2**20))
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise
            yield
        finally:
            filler.unlink()
            self._resize(self._megabytes)

    def _resize(self, megabytes):
        subprocess.run(["mount", "-o", f"remount,size={megabytes}m", self._folder], check=True)
