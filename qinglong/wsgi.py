"""The WSGI application. `ql3 serve` runs it on gevent, with a pool of database connections."""

import os

from django.core.wsgi import get_wsgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "qinglong.settings.server")

application = get_wsgi_application()
