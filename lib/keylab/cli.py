"""The `keylab` command."""

import argparse
import io
import pkgutil
import shutil
import sys
from collections.abc import Sequence
from datetime import timedelta
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from redis import RedisError

import keylab
from keylab import jobs
from keylab.job import Job

BAD_INPUT, NO_LAYOUT, INTERRUPTED = 2, 3, 130
CONSTRAINTS = ("mix", "max_memory", "max_stall_ms", "rtt_ms", "goal")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # whatever the terminal can show
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = _parser().parse_args(argv)
        return int(arguments.run(arguments))
    except (keylab.KeylabError, RedisError, ValueError, OSError) as error:
        print("keylab:", *str(error).splitlines(), file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED


def _parser() -> Parser:
    parser = Parser(prog="keylab", description=keylab.__doc__)
    parser.add_argument("--version", action="version", version=keylab.__version__)
    commands = parser.add_subparsers(required=True, dest="command")

    advise = commands.add_parser("advise", help="choose a layout for the records in a file")
    advise.set_defaults(run=_advise)
    advise.add_argument("file", type=Path, help="CSV, JSON, JSON Lines or Parquet")
    advise.add_argument("--key", default="id", help="the column of ids (default: id)")
    advise.add_argument(
        "--size", help="how many records to plan for, as in 100M (default: the file's)"
    )
    advise.add_argument("--prefix", default="record:", help="how keys start (default: record:)")
    advise.add_argument("--ttl", type=int, metavar="SECONDS", help="each record expires")
    advise.add_argument("--encoding", help="if the file is not UTF-8")
    advise.add_argument("--delimiter", help="if a CSV's is not , ; | or a tab")

    compare = commands.add_parser("compare", help="measure the layouts of a built-in job")
    compare.set_defaults(run=_compare)
    compare.add_argument("job", choices=list(_jobs()))
    compare.add_argument("--sizes", help="as in 1k,100k")

    for command, goal in ((advise, "memory"), (compare, "time")):
        command.add_argument(
            "--max-memory", help="as in 2GB; exit status 3 if no layout meets the ceilings"
        )
        command.add_argument("--max-stall-ms", type=float)
        command.add_argument(
            "--rtt-ms", type=float, default=0, help="the network's round-trip time"
        )
        command.add_argument("--mix", help="weights of operations, as in read=9,write=1")
        command.add_argument(
            "--goal",
            choices=["time", "memory"],
            default=goal,
            help=f"what to minimise (default: {goal})",
        )
        command.add_argument(
            "--out", type=Path, help="write a report (.html) or the raw result (.json)"
        )

    notebooks = commands.add_parser("notebooks", help="copy out the notebooks and their data")
    notebooks.set_defaults(run=_notebooks)
    notebooks.add_argument("folder", type=Path)
    return parser


def _jobs() -> dict[str, Job]:
    """A package's first job goes by the package's name, and any other by its own."""
    found: dict[str, Job] = {}
    for package in pkgutil.iter_modules(jobs.__path__):
        first, *others = import_module(f"keylab.jobs.{package.name}").JOBS
        found |= {package.name: first, **{job.name.replace(" ", "-"): job for job in others}}
    return found


def _advise(arguments: argparse.Namespace) -> int:
    constraints = _constraints(arguments)
    if arguments.out and arguments.out.exists() and arguments.out.samefile(arguments.file):
        raise ValueError("--out is the input file: choose another name")
    options = {
        name: getattr(arguments, name)
        for name in ("key", "size", "prefix", "encoding", "delimiter")
    }
    ttl = None if arguments.ttl is None else timedelta(seconds=min(arguments.ttl, 10**10))
    advice = keylab.advise(arguments.file, ttl=ttl, **options, **constraints)
    print(advice)
    return _finish(advice.result, arguments.out, constraints)


def _compare(arguments: argparse.Namespace) -> int:
    from keylab.results.verdicts import Constraints

    job, constraints = _jobs()[arguments.job], _constraints(arguments)
    Constraints.of(job.operations, **constraints)  # refuse before measuring
    result = keylab.compare(job, sizes=arguments.sizes and arguments.sizes.split(","))
    print(result, result.verdict(**constraints), sep="\n\n")
    return _finish(result, arguments.out, constraints)


def _constraints(arguments: argparse.Namespace) -> dict[str, Any]:
    if (out := arguments.out) and not (
        out.suffix.lower() in (".html", ".json") and out.parent.is_dir()
    ):
        raise ValueError(f"--out must be a .html or .json file in a folder that exists, not {out}")
    constraints = {name: getattr(arguments, name) for name in CONSTRAINTS}
    if arguments.mix:
        try:
            pairs = (part.split("=") for part in arguments.mix.split(","))
            constraints["mix"] = {name.strip(): float(weight) for name, weight in pairs}
        except ValueError:
            raise ValueError(f"--mix looks like read=9,write=1, not {arguments.mix!r}") from None
    return constraints


def _finish(result: Any, out: Path | None, constraints: dict[str, Any]) -> int:
    if out and out.suffix.lower() == ".json":
        result.save(out)
    elif out:
        result.report(out, **constraints)
    if not (verdict := result.verdict(**constraints)).winners:
        print("keylab:", verdict.headline, file=sys.stderr)
    return 0 if verdict.winners else NO_LAYOUT


def _notebooks(arguments: argparse.Namespace) -> int:
    package = Path(keylab.__file__).parent
    book = package / "book" if (package / "book").is_dir() else package.parents[1]  # or a checkout
    copied = kept = 0
    for source in sorted([*book.glob("notebooks/[!.]*.*"), *book.glob("data/[!.]*.*")]):
        target = arguments.folder / source.relative_to(book)
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with source.open("rb") as original, target.open("xb") as copy:
                shutil.copyfileobj(original, copy)
            copied += 1
        except FileExistsError:
            kept += 1
    left = f", and left {kept} that were already there" * bool(kept)
    print(f"Copied {copied} files to {arguments.folder}{left}.")
    return 0
