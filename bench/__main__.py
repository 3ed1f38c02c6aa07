"""``python -m bench [NAME...] [--device cuda]``: prints one Markdown table per benchmark."""

import argparse
import importlib

import torch

from bench.timing import hardware

BENCHMARKS = ("noise", "corruptions", "agreement", "attacks", "sweep", "detections", "fid", "faces", "memory")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)}; default: all")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"no benchmark called {', '.join(unknown)}")
    device = torch.device(arguments.device)
    print(hardware(device))
    for name in arguments.names or BENCHMARKS:
        print(f"\n## {name}")
        columns: list[str] = []
        for row in importlib.import_module(f"bench.{name}").run(device):
            if list(row) != columns:
                columns = list(row)
                print(f"\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
            print(f"| {' | '.join(map(str, row.values()))} |", flush=True)


if __name__ == "__main__":
    main()
