"""What the admin adds to the server's settings."""

ADMIN_APPS: list[str] = []
ADMIN_MIDDLEWARE: list[str] = [
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
ADMIN_CONTEXT_PROCESSORS: list[str] = []
