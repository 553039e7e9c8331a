"""Every route of the server."""

from django.conf import settings
from django.urls import URLPattern, URLResolver, include, path

from qinglong.server import api_docs, health, metrics

handler400 = "apps.access.http.responses.bad_request"
handler404 = "apps.access.http.responses.route_not_found"
handler500 = "apps.access.http.responses.internal_error"

_PROJECT = "api/v3/projects/<project_id>/"

urlpatterns: list[URLPattern | URLResolver] = []

if settings.QL3_CLUSTER_AI_ENABLED:
    urlpatterns.append(path(_PROJECT, include("apps.prompts.http.urls")))

urlpatterns += [
    path(_PROJECT, include("apps.packages.urls")),
    path("livez", health.live, name="livez"),
    path("readyz", health.ready, name="readyz"),
    path("metrics", metrics.export, name="metrics"),
    path("api/v3/openapi.json", api_docs.document, name="openapi"),
    path("api/v3/docs", api_docs.page, name="api-docs"),
    path("", include("apps.console.urls")),
]
