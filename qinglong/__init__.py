"""QingLong Prompts: settings, URLs and entry points."""

from qinglong.search_path import prefer_own_packages

# Here, since every other module imports a library.
prefer_own_packages()
