"""The `keylab` command."""

import argparse
import io
import os
import pkgutil
import re
import shlex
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
PERIODS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
CONSTRAINTS = ("mix", "max_memory", "max_stall_ms", "rtt_ms", "goal")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # argparse quotes what it cannot place, which may be a URL with a password.
        raise ValueError(re.sub(r"\S*(://|@)\S*", "<a URL>", message))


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

    audit = commands.add_parser("audit", help="say what holds a Redis's memory or makes it slow")
    audit.set_defaults(run=_audit)
    audit.add_argument(
        "source",
        nargs="+",
        help="a dump, each shard's dump, or a redis://, rediss:// or unix:// URL",
    )
    audit.add_argument(
        "--keep",
        default="7d",
        help="the age from which a finished job is a cleanup, and a question counts what is "
        "old or idle, as in 36h (default: 7d)",
    )
    audit.add_argument(
        "--since",
        action="append",
        metavar="FILE",
        help="an earlier dump or saved audit, to see what grew; repeat it for each shard's dump",
    )
    audit.add_argument(
        "--config",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a redis.conf setting that the source cannot report itself; may be repeated",
    )
    audit.add_argument(
        "--pattern",
        action="append",
        default=[],
        help="a family of your own, as in 'user:<n>:*'; may be repeated",
    )
    audit.add_argument("--rate", help="the most commands to send a second, as in 20k")
    audit.add_argument(
        "--out", type=Path, help="write a report (.html or .md) or the findings (.json)"
    )
    audit.add_argument(
        "--names",
        action="store_true",
        help="show all key names in --out, where it would have stand-ins",
    )
    audit.add_argument(
        "--words",
        action="append",
        help="show only these words of key names in --out, as in fare,seatmap; may be repeated",
    )

    advise = commands.add_parser("advise", help="choose a layout for the records in a file")
    advise.set_defaults(run=_advise)
    advise.add_argument("file", type=Path, help="CSV, Excel, JSON, JSON Lines or Parquet")
    advise.add_argument(
        "--key",
        help="the column of ids, or several, as in title,year (default: id, or row numbers)",
    )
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

    for command, goal in ((advise, "memory, preferring an ordinary layout"), (compare, "time")):
        command.add_argument(
            "--max-memory", help="as in 2GB; exit status 3 if no layout meets the ceilings"
        )
        command.add_argument("--max-stall-ms", type=float)
        command.add_argument(
            "--rtt-ms", type=float, default=0, help="the network's round-trip time"
        )
        command.add_argument("--mix", help="weights of operations, as in read=9,write=1")
        command.add_argument(
            "--accept", help="hazards that rule no layout out, from race,crash,growth,resend"
        )
        command.add_argument(
            "--goal", choices=["time", "memory"], help=f"what to minimise (default: {goal})"
        )
        command.add_argument(
            "--out", type=Path, help="write a report (.html or .md) or the raw result (.json)"
        )

    notebooks = commands.add_parser("notebooks", help="copy out the notebooks, their data and docs")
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


def _audit(arguments: argparse.Namespace) -> int:
    out = arguments.out
    for source in [*arguments.source, *(arguments.since or [])]:
        _check_out(out, source)
    if not (keep := re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([smhdw])", arguments.keep)):
        raise ValueError("--keep looks like 7d, 36h, 90m, 30s or 2w")
    if not all("=" in setting for setting in arguments.config):
        raise ValueError("--config looks like hash-max-listpack-entries=128")
    config = dict(setting.split("=", 1) for setting in arguments.config)
    found = keylab.audit(
        arguments.source,
        keep=timedelta(**{PERIODS[keep[2]]: float(keep[1])}),
        since=arguments.since,
        config=config,
        patterns=arguments.pattern,
        rate=arguments.rate,
    )
    print(found)
    if out is None:
        print("Add --out report.html for the chart, every family, and each change in full.")
    elif out.suffix.lower() == ".json":
        found.save(out, arguments.names or arguments.words)
    else:
        found.report(out, arguments.names or arguments.words)
    return 0


def _advise(arguments: argparse.Namespace) -> int:
    if arguments.file.suffix.lower() == ".rdb":
        command = shlex.join(["keylab", "audit", str(arguments.file)])
        raise ValueError(f"advise reads records, and this is a Redis dump. Run: {command}")
    _check_out(arguments.out, arguments.file)
    ttl = None if arguments.ttl is None else timedelta(seconds=min(arguments.ttl, 10**10))
    advice = keylab.advise(
        arguments.file,
        arguments.key,
        arguments.size,
        arguments.prefix,
        ttl=ttl,
        encoding=arguments.encoding,
        delimiter=arguments.delimiter,
        **_constraints(arguments),
    )
    print(advice)
    return _finish(advice, arguments.out)


def _compare(arguments: argparse.Namespace) -> int:
    from keylab.results.constraints import Constraints

    _check_out(arguments.out)
    job, constraints = _jobs()[arguments.job], _constraints(arguments)
    Constraints.of(job.operations, **constraints)  # refuse before measuring
    sizes = arguments.sizes.split(",") if arguments.sizes else None
    result = keylab.compare(job, sizes=sizes).with_constraints(**constraints)
    print(result, result.verdict(), sep="\n\n")
    return _finish(result, arguments.out)


def _check_out(out: Path | None, source: str | Path = "") -> None:
    if out is None:
        return
    if out.suffix.lower() not in (".html", ".md", ".markdown", ".json") or not out.parent.is_dir():
        raise ValueError(
            f"--out must be a .html, .md or .json file in a folder that exists, not {out}"
        )
    # Path.exists raises on a name that is too long, and would quote a URL's password.
    if out.exists() and os.path.exists(source) and out.samefile(source):  # noqa: PTH110
        raise ValueError("--out is the input file: choose another name")


def _constraints(arguments: argparse.Namespace) -> dict[str, Any]:
    given = {name: getattr(arguments, name) for name in CONSTRAINTS}
    constraints = {name: value for name, value in given.items() if value is not None}
    if arguments.accept is not None:
        constraints["accept"] = arguments.accept.replace(",", " ").split()
    if arguments.mix:
        try:
            pairs = (part.split("=") for part in arguments.mix.split(","))
            constraints["mix"] = {name.strip(): float(weight) for name, weight in pairs}
        except ValueError:
            raise ValueError(f"--mix looks like read=9,write=1, not {arguments.mix!r}") from None
    return constraints


def _finish(result: Any, out: Path | None) -> int:
    if out and out.suffix.lower() == ".json":
        result.save(out)
    elif out:
        result.report(out)
    if not (verdict := result.verdict()).winners:
        print("keylab:", verdict.headline, file=sys.stderr)
    return 0 if verdict.winners else NO_LAYOUT


def _notebooks(arguments: argparse.Namespace) -> int:
    package = Path(keylab.__file__).parent
    book = package / "book" if (package / "book").is_dir() else package.parents[1]  # or a checkout
    copied = kept = 0
    # Other files beside the notebooks are reports and saved results, which hold someone's data.
    patterns = ("notebooks/*.ipynb", "notebooks/sanitize.cfg", "data/[!.]*.*", "docs/[!.]*.*")
    for source in sorted(path for pattern in patterns for path in book.glob(pattern)):
        target = arguments.folder / source.relative_to(book)
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with source.open("rb") as original, target.open("xb") as copy:
                shutil.copyfileobj(original, copy)
            copied += 1
        except FileExistsError:
            kept += 1
    left = f", and left {kept} that were already there" if kept else ""
    print(f"Copied {copied} files to {arguments.folder}{left}.")
    return 0
