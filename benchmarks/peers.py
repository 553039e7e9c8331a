"""Us and the peers side by side, taking turns, against one instant provider on loopback.

    QL3_BENCH_PEERS=FOLDER python -m benchmarks.peers

docs/performance.md says what the folder holds.
"""

import argparse
import os
import signal
import statistics
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path

from benchmarks import contenders
from benchmarks.instant_provider import instant_provider
from benchmarks.load import apply_load
from benchmarks.processes import family_memory_mib
from tests.support.postgres import Cluster

RUNS_PER_ROUND = 6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=4, help="of each load, in each round")
    parser.add_argument("--only", choices=["servers", "commands"])
    options = parser.parse_args()
    if not os.environ.get("QL3_BENCH_PEERS"):
        sys.exit("Set QL3_BENCH_PEERS to the folder of the peers. See docs/performance.md.")
    peers = Path(os.environ["QL3_BENCH_PEERS"]).absolute()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="ql3-bench-") as folder, instant_provider() as url:
        if options.only != "commands":
            compare_servers(peers, Path(folder), url, options.rounds, options.seconds)
        if options.only != "servers":
            compare_commands(peers, Path(folder), url, options.rounds * RUNS_PER_ROUND)


def compare_servers(peers, folder, provider_url, rounds, seconds):
    with ExitStack() as stack:
        cluster = stack.enter_context(Cluster()).create()
        site = contenders.our_site(folder / "cluster", provider_url, cluster.url())
        services = {
            "ql3": stack.enter_context(contenders.our_service(site)),
            "LiteLLM": stack.enter_context(contenders.litellm(peers, folder, provider_url)),
            "Portkey": stack.enter_context(contenders.portkey(peers, folder, provider_url)),
        }
        errors = Counter()

        def take_turns(label, model, clients, seconds, figure):
            figures = defaultdict(list)
            for _ in range(rounds):
                for name, service in services.items():
                    measured = apply_load(service.endpoint(model), clients=clients, seconds=seconds)
                    figures[name].append(getattr(measured, figure))
                    errors[name] += measured.errors
            print_row(label, figures)

        for service in services.values():
            apply_load(service.endpoint("instant"), clients=8, seconds=seconds)
        print(f"PostgreSQL {cluster.sql('SHOW server_version')[0][0]}; median (range) of rounds")
        print_heading(services)
        take_turns("1 client, median ms", "instant", 1, seconds, "median_ms")
        take_turns("32 clients, per second", "instant", 32, seconds, "per_second")
        take_turns("200 clients, 1 s provider, per second", "slow", 200, 3 * seconds, "per_second")
        memory = {name: [family_memory_mib(service.pid)] for name, service in services.items()}
        print_row("Memory after that, MiB", memory)
        print("Errors:", ", ".join(f"{name} {errors[name]}" for name in services))
        print(f"PostgreSQL itself: {family_memory_mib(cluster.pid):.0f} MiB\n")


def compare_commands(peers, folder, provider_url, runs):
    site = contenders.our_site(folder / "local", provider_url, install="local")
    commands = {
        "execute": contenders.our_execute(site),
        "inspect": contenders.our_inspect(site),
        "llm": contenders.llm_execute(peers, folder, provider_url),
    }
    for command in commands.values():
        command.measure()  # Fills the bytecode caches.
    times, peaks = defaultdict(list), defaultdict(list)
    for _ in range(runs):
        for name, command in commands.items():
            milliseconds, mib = command.measure()
            times[name].append(milliseconds)
            peaks[name].append(mib)
    print_heading(["ql3", "llm"])
    for name in ("execute", "inspect"):
        print_row(f"ql3 prompt {name}, ms", {"ql3": times[name], "llm": times["llm"]})
        print_row(f"ql3 prompt {name}, peak MiB", {"ql3": peaks[name], "llm": peaks["llm"]})


def print_heading(names):
    ours, peer, *_ = names
    print(f"{'':<38}", *(f"{name:>22}" for name in names), f"  {ours}/{peer}")


def print_row(label, figures):
    ours, peer, *_ = map(statistics.median, figures.values())
    cells = (f"{describe(values):>22}" for values in figures.values())
    print(f"{label:<38}", *cells, f"  {ours / peer:.2f}", flush=True)


def describe(values):
    digits = 2 if max(values) < 20 else 0
    spread = f" ({min(values):.{digits}f}-{max(values):.{digits}f})" if len(values) > 1 else ""
    return f"{statistics.median(values):.{digits}f}{spread}"


if __name__ == "__main__":
    main()
