"""The package routes, under /api/v3/projects/{project_id}/."""

from django.urls import path

from apps.packages.http.views import PackageListView, PackageView

urlpatterns = [
    path("packages", PackageListView.as_view(), name="packages"),
    path("packages/<package_name>", PackageView.as_view(), name="package"),
]
