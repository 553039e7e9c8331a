#!/usr/bin/env python
"""Django's command line. `python manage.py ql3_NAME` is `ql3 NAME`."""

from qinglong.cli import manage

if __name__ == "__main__":
    manage()
