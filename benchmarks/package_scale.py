"""Does a page of the package list, or a catalog read, cost more with 10,000 packages than 100?

    python -m benchmarks.package_scale [--postgresql]

Two installations are served at once and asked in turn, so that other load falls on both alike.
"""

import argparse
import hashlib
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tests.support.postgres import Cluster
from tests.support.server import PROJECT, Client, Server
from tests.support.site import Site

SIZES = (100, 10_000)
SEED = "package-00000"
COPIED = "project_id, generation, state, content_digest, published_by_id, published_at_ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgresql", action="store_true")
    parser.add_argument("--requests", type=int, default=300)
    options = parser.parse_args()
    with ExitStack() as stack:
        cluster = stack.enter_context(Cluster()).create() if options.postgresql else None
        clients = {size: serve(stack, cluster, size) for size in SIZES}
        print(f"{'median, ms':<24}", *(f"{size:>8}" for size in SIZES), "   ratio")
        for label in routes(SIZES[0]):
            seconds: dict[int, list[float]] = {size: [] for size in SIZES}
            for _ in range(options.requests):
                for size, client in clients.items():
                    started = time.perf_counter()
                    client.get(routes(size)[label]).raise_for_status()
                    seconds[size].append(time.perf_counter() - started)
            few, many = (1000 * statistics.median(seconds[size]) for size in SIZES)
            print(f"{label:<24} {few:8.2f} {many:8.2f} {many / few:8.2f}")


def routes(size: int) -> dict[str, str]:
    return {
        "first page of 50": f"{PROJECT}/packages",
        "last page of 50": f"{PROJECT}/packages?after={name_of(size - 51)}",
        "catalog": f"{PROJECT}/packages/{name_of(size // 2)}/prompts",
    }


def name_of(number: int) -> str:
    return f"package-{number:05}"


def serve(stack: ExitStack, cluster: Cluster | None, size: int) -> Client:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    if cluster:
        cluster.sql(f"CREATE DATABASE packages_{size}")
    site = Site(folder, cluster and cluster.url(f"packages_{size}"))
    site.ok("init")
    site.publish(name=SEED)
    copy_seed(site, size)
    token = site.add_member("reader", "operator", type="api_app").token
    server = stack.enter_context(Server(site, "--ai", "--workers", "1"))
    return stack.enter_context(server.client(token))


def copy_seed(site: Site, size: int) -> None:
    """By SQL, since publishing each would take minutes. The copies pass the catalog's checks."""
    [(document,)] = site.sql("SELECT document FROM packages_publication")
    copies = ", ".join(
        f"('{name}', '{hashlib.sha256(document.replace(SEED, name).encode()).hexdigest()}')"
        for name in map(name_of, range(1, size))
    )
    site.sql(
        f"INSERT INTO packages_publication ({COPIED}, package_name, digest, document) "
        f"SELECT {COPIED}, column1, column2, replace(document, '{SEED}', column1) "
        f"FROM packages_publication, (VALUES {copies}) AS copies"
    )
    site.sql(
        "INSERT INTO packages_head (project_id, package_name, publication_id) SELECT project_id, "
        f"package_name, id FROM packages_publication WHERE package_name <> '{SEED}'"
    )
    if site.database_url:
        site.sql("ANALYZE")


if __name__ == "__main__":
    main()
