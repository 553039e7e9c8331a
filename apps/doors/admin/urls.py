"""The operator's pages."""

from django.urls import URLPattern, URLResolver, path
from django.views.generic import RedirectView

from apps.doors.admin.site import ReviewSite

urlpatterns: list[URLPattern | URLResolver] = [
    path("admin", RedirectView.as_view(url="/admin/"), name="admin"),
    path("admin/", ReviewSite().urls),
]
