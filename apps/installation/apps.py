"""Puts the append-only triggers back after every `migrate`."""

from typing import Any

from django.apps import AppConfig, apps
from django.db.models.signals import post_migrate


class InstallationConfig(AppConfig):
    name = "apps.installation"

    def ready(self) -> None:
        # The signal comes once for each app that has models, after all have migrated.
        post_migrate.connect(_install_triggers, sender=apps.get_app_config("audit"))


def _install_triggers(**details: Any) -> None:
    from qinglong.core.triggers import install_triggers  # It defines a model, so not before now.

    install_triggers()
