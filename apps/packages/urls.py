"""The package routes, under /api/v3/projects/{project_id}/."""

from django.urls import URLPattern

urlpatterns: list[URLPattern] = []
