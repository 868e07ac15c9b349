"""The command line. Heavy imports wait until the arguments are known to be good."""

import argparse
import atexit
import gc
import os
import re
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from mixzoo import __version__

if TYPE_CHECKING:
    from mixzoo.config import Config

_EXAMPLES = """examples:
  %(prog)s --config bernoulli_mnist.yaml
  %(prog)s --data survey.csv --family categorical -k 1-6
  %(prog)s --data survey.csv -k auto --set "inference.methods=[em,svi,mcmc]"
  %(prog)s --config my.yaml --data other.xlsx --set inference.seed=7 --out runs/seven
"""
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_DATA = "a CSV, text, Excel, SPSS, Stata, Parquet or .npy file; a glob, folder or zip"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message} (see {self.prog} --help)\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="mixzoo", description="Cluster answers, counts and measurements.")
    parser.add_argument("--version", action="version", version=f"mixzoo {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    train = commands.add_parser(
        "train",
        help="fit by SVI and by EM, and write a report",
        description="Fit a mixture by SVI and by EM, and write a report.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    inspect = commands.add_parser(
        "inspect",
        help="show how a file would be read, without fitting",
        description="Show each column's role, family, levels and missing cells, without fitting.",
    )
    train.add_argument("--data", help=_DATA)
    inspect.add_argument("data", nargs="?", help=_DATA)
    for command in (train, inspect):
        command.add_argument("--config", help="a YAML file, or the name of a shipped config")
        command.add_argument(
            "--family",
            help="bernoulli, categorical, poisson, negative_binomial, zero_inflated_poisson, "
            "zero_inflated_negative_binomial, binomial, multinomial, gaussian or lognormal "
            "(default: chosen from the data)",
        )
        command.add_argument(
            "--covariance",
            help="of continuous columns: diag, tied_diag, tied or full (default: chosen by BIC)",
        )
        command.add_argument(
            "-k", "--n-components", metavar="K", help="clusters: 3, 1-6, 2,4 or auto"
        )
    inspect.add_argument("--out", type=Path, help="write the plan as a config to edit and run")
    inspect.set_defaults(device=None)
    train.add_argument("--out", type=Path, help="the results folder (default: a new one in runs/)")
    train.add_argument("--resume", action="store_true", help="go on with an interrupted run")

    predict = commands.add_parser("predict", help="assign new rows with a saved model")
    predict.add_argument("model", type=Path, help="a run's folder, or a saved model")
    predict.add_argument("data", type=Path, help="the rows to assign")
    predict.add_argument("--out", type=Path, help="the CSV to write (default: DATA_scored.csv)")
    predict.add_argument(
        "--method",
        choices=["em", "svi", "mcmc"],
        help="which of a run's models (default: the first of these)",
    )

    predict.add_argument(
        "--forecast", type=int, metavar="N", help="of sequences, write the next N steps instead"
    )

    rename = commands.add_parser(
        "rename",
        help="name the clusters of a finished run",
        description="Write a run's report, tables and models again with names, without a new fit.",
    )
    rename.add_argument("run", type=Path, help="a run's folder")
    rename.add_argument("names", nargs="+", help="a name for each cluster, from cluster 0 on")
    rename.add_argument("--data", help="the run's data, if it has moved")
    rename.add_argument("--out", type=Path, help="another folder (default: the run's own)")

    for command in (train, predict):
        command.add_argument("--device", help="auto, cpu, cuda or cuda:N")
    for command in (train, inspect, predict):
        command.add_argument(
            "--set",
            action="append",
            default=[],
            metavar="KEY=VALUE",
            help="set a config key, such as data.encoding=cp1252; may be repeated",
        )
    for command in (train, inspect, predict, rename):
        command.add_argument(
            "--families",
            action="append",
            default=[],
            type=Path,
            metavar="FILE.py",
            help="run this Python file, and use the families that it defines; may be repeated",
        )
        command.add_argument(
            "--overwrite", action="store_true", help="replace what mixzoo wrote there before"
        )
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    parser = build_parser()
    given = parser.parse_args(arguments)
    if given.command == "train" and not (given.config or given.data or given.set):
        parser.exit(2, "error: give --config or --data, such as --config bernoulli_mnist.yaml\n")
    if given.command == "inspect" and not (given.config or given.data or given.set):
        parser.exit(2, "error: give the file to inspect, or --config\n")
    # Or Python would spend half a second at the end on collecting PyTorch's many objects.
    atexit.register(gc.freeze)
    # A scheduler's or torchrun's stop is treated as Ctrl-C is.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Nor should it search them again and again while they are being imported.
    thresholds = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        return _run(given)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, before)
        gc.set_threshold(*thresholds)


def _run(given: argparse.Namespace) -> int:
    from mixzoo.data.errors import InputError
    from mixzoo.report.reading import printable

    commands = {"train": _train, "inspect": _inspect, "predict": _predict, "rename": _rename}
    try:
        commands[given.command](given)
    except (InputError, OSError, MemoryError) as error:
        worker = f" (worker {os.environ['RANK']})" if "TORCHELASTIC_RUN_ID" in os.environ else ""
        print(f"error{worker}: {printable(str(error)) or 'out of memory'}", file=sys.stderr)
        return 2
    return 0


def _config(given: argparse.Namespace) -> tuple["Config", Path | None]:
    """The settings, and the file that they came from."""
    from mixzoo.config import config_path, parse_setting, read_config

    flags = {
        "data.path": given.data,
        "model.family": given.family,
        "model.covariance": given.covariance,
        "model.n_components": given.n_components,
        "inference.device": given.device,
    }
    overrides = [(key, value) for key, value in flags.items() if value is not None]
    config = read_config(given.config, overrides + [parse_setting(text) for text in given.set])
    return config, config_path(given.config) if given.config else None


def _families(given: argparse.Namespace) -> list[Any]:
    if not given.families:
        return []
    from mixzoo.own_families import families_in

    return families_in(given.families)


def _inspect(given: argparse.Namespace) -> None:
    from mixzoo.commands.inspection import show_plan

    show_plan(*_config(given), given.out, given.overwrite, _families(given))


def _train(given: argparse.Namespace) -> None:
    config, config_file = _config(given)
    stem = Path(given.config or config.data.path or config.data.dataset or "").stem
    name = re.sub(r"[^\w.-]+", "_", stem).strip("_.") or "run"

    from mixzoo.commands.training import train

    train(config, config_file, name, given.out, given.overwrite, given.resume, _families(given))


def _rename(given: argparse.Namespace) -> None:
    from mixzoo.commands.renaming import rename

    rename(given.run, given.names, given.data, given.out, given.overwrite, _families(given))


def _predict(given: argparse.Namespace) -> None:
    from mixzoo.commands.prediction import predict
    from mixzoo.config import parse_setting

    overrides = [parse_setting(text) for text in given.set]
    predict(
        given.model,
        given.data,
        given.out,
        given.method,
        overrides,
        given.overwrite,
        _families(given),
        given.device,
        given.forecast,
    )
