"""The files of the installation that Django is set up for."""

from django.conf import settings

from qinglong.core.locations import Paths


def paths() -> Paths:
    configured: Paths = settings.QL3_PATHS
    return configured
