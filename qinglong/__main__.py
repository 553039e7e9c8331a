"""`python -m qinglong` is `ql3`."""

from qinglong.cli import ql3

ql3()
