"""How an execution's cost grows with history and with its input, and what it stores.

    python -m benchmarks.execution_scale [--runs 1000000]

Two installations, each with a budget, are asked in turn, so that other load falls on both alike.
"""

import argparse
import statistics
import tempfile
import uuid
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from benchmarks.contenders import LOG_LINE, our_execute, our_service, our_site
from benchmarks.instant_provider import instant_provider
from benchmarks.load import apply_load
from benchmarks.past_runs import add_past_runs
from benchmarks.processes import peak_memory_mib
from tests.support.postgres import Cluster

ROUNDS = 15
TABLES = ("prompts_run", "prompts_receipt", "audit_securityaudit")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1_000_000)
    options = parser.parse_args()
    for database in ("SQLite", "PostgreSQL"):
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ql3-bench-")))
            url = stack.enter_context(instant_provider())
            cluster = stack.enter_context(Cluster()).create() if database == "PostgreSQL" else None
            sites = []
            for name in ("empty", "full"):
                if cluster:
                    cluster.sql(f'CREATE DATABASE "{name}"')
                sites.append(our_site(folder / name, url, cluster and cluster.url(name)))
            our_execute(sites[1]).measure()
            add_past_runs(sites[1], options.runs)
            for site in sites:
                site.ok("budget", "set", "--window", "month", "--calls", 10**9)
                our_execute(site).measure()  # Adds up the month so far, once.
            services = [stack.enter_context(our_service(site)) for site in sites]
            print(f"{database}: no past runs, {options.runs:,} of them, and the ratio")
            compare_history(sites, services)
            print(f"{database}: an input of 100 kB, of 1 MB, and the ratio")
            compare_inputs(sites[0], services[0])
            print(f"{database}: {bytes_per_execution(sites[0], services[0]):.0f} bytes a run\n")


def compare_history(sites, services):
    fresh = [service.endpoint("instant") for service in services]
    compare("HTTP execute, ms", [timing(each) for each in fresh])
    compare("HTTP replay, ms", [timing(replaying(each)) for each in fresh])
    compare("ql3 prompt execute, ms", [command_ms(our_execute(site)) for site in sites])
    flags = ["--json", "--request-id", uuid.uuid4().hex]
    for site in sites:
        our_execute(site, *flags).measure()
    replays = [our_execute(site, *flags, expected='"existing"') for site in sites]
    compare("its replay, ms", [command_ms(each) for each in replays])


def compare_inputs(site, service):
    logs = [LOG_LINE * (size // len(LOG_LINE)) for size in (100_000, 1_000_000)]
    endpoints = [service.endpoint("instant", log) for log in logs]
    peaks = []
    for endpoint in endpoints:
        apply_load(endpoint, clients=1, seconds=1)
        peaks.append(peak_memory_mib(service.pid))
    print_row("HTTP execute, worker's peak MiB", *peaks)
    compare("HTTP execute, ms", [timing(each) for each in endpoints])
    commands = [our_execute(site, log=log) for log in logs]
    compare("ql3 prompt execute, ms", [command_ms(each) for each in commands])
    print_row("ql3 prompt execute, peak MiB", *(each.measure()[1] for each in commands))


def bytes_per_execution(site, service):
    """Its run, both receipts and audit row, with their indexes, after real executions."""

    def stored_bytes():
        if site.database_url:
            sizes = " + ".join(f"pg_total_relation_size('{table}')" for table in TABLES)
            return site.sql(f"SELECT {sizes}")[0][0]
        pages = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return site.sql(pages)[0][0]

    before = stored_bytes()
    measured = apply_load(service.endpoint("instant"), clients=4, seconds=20)
    return (stored_bytes() - before) / len(measured.latencies)


def replaying(endpoint):
    body = endpoint.body()
    same = replace(endpoint, body=lambda: body, expected='"existing"')
    apply_load(same, clients=1, seconds=0.1)
    return same


def timing(endpoint):
    return lambda: apply_load(endpoint, clients=1, seconds=0.3).median_ms


def command_ms(command):
    return lambda: command.measure()[0]


def compare(label, measures):
    figures = defaultdict(list)
    for _ in range(ROUNDS):
        for measure in measures:
            figures[measure].append(measure())
    print_row(label, *map(statistics.median, figures.values()))


def print_row(label, small, large):
    print(f"  {label:<34} {small:8.2f} {large:8.2f} {large / small:6.2f}", flush=True)


if __name__ == "__main__":
    main()
