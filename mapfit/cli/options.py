"""The options that commands share, and the job files that can hold them."""

import difflib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from mapfit.cli import console
from mapfit.core import files
from mapfit.core.errors import InputError, quote

if TYPE_CHECKING:
    from mapfit.data.dataset import Dataset
    from mapfit.engines import Session

Decorator = Callable[[Any], Any]
Options = dict[str, Any]

_READ = (
    "label",
    "features",
    "ignore",
    "weight",
    "categorical",
    "text",
    "text_mode",
    "vocabulary",
    "scale",
    "columns",
    "delimiter",
    "decimal",
    "dates",
    "quote",
    "header",
)


class NameList(click.ParamType):  # type: ignore[type-arg]
    name = "A,B"

    def convert(self, value: Any, param: Any, ctx: Any) -> tuple[str, ...]:
        names = value if isinstance(value, list | tuple) else str(value).split(",")
        return tuple(str(name).strip() for name in names if str(name).strip())


def group(*decorators: Decorator) -> Decorator:
    def apply(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def _load_job_file(ctx: click.Context, _: Any, location: str | None) -> None:
    """Make a job file's entries the defaults, which flags then override."""
    if location is None:
        return
    import yaml

    try:
        # Every scalar stays text, as on the command line: `no` is a column's name, not False.
        entries = yaml.load(files.read(files.absolute(location)), yaml.BaseLoader) or {}
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"{location}: {' '.join(str(error).split())}") from error
    if not isinstance(entries, dict):
        raise InputError(f"{location}: a job file maps option names to values")
    known = {
        param.opts[-1].lstrip("-").replace("_", "-"): param
        for param in ctx.command.params
        if param.name != "conf"
    }
    ctx.default_map = {}
    for key, value in entries.items():
        name = key.replace("_", "-")
        if name == "params" and "param" in known and isinstance(value, dict):
            ctx.meta["params"] = value
            continue
        if name not in known or name == "param":
            near = difflib.get_close_matches(name, [*known.keys() - {"param"}, "params"], 1)
            raise InputError(
                f"{location}: unknown key {quote(key)}"
                + "".join(f". Did you mean {k!r}?" for k in near)
            )
        param = known[name]
        if name == "grid" and isinstance(value, dict):
            value = [
                f"{key}={','.join(map(str, v)) if isinstance(v, list) else v}"
                for key, v in value.items()
            ]
        is_many = param.nargs == -1 or param.multiple
        takes_list = is_many or isinstance(param.type, NameList)
        if isinstance(value, dict) or (isinstance(value, list) and not takes_list):
            raise InputError(f"{location}: {key} takes a single value")
        if value != "":
            ctx.default_map[str(param.name)] = (
                [value] if is_many and isinstance(value, str) else value
            )


data = click.argument("data", nargs=-1, required=True)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
label = click.option(
    "--label", metavar="COL|'COL>N'", help="The column to predict, or whether it is above N."
)
weight = click.option("--weight", metavar="COL", help="The column of row weights.")
seed = click.option(
    "--seed",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="The seed for choosing rows at random.",
)
beta = click.option(
    "--beta",
    type=click.FloatRange(0, 1e6),
    default=1.0,
    metavar="B",
    help="How much more recall counts in fbeta.",
)
choice_of_columns = group(
    click.option("--features", type=NameList(), help="Use only these columns."),
    click.option("--ignore", type=NameList(), help="Leave these columns out."),
)
categorical = click.option(
    "--categorical", type=NameList(), help="Read these columns as categories."
)
file_format = group(
    click.option("--columns", type=NameList(), help="Names for a file that has no header."),
    click.option(
        "--header", type=click.Choice(["yes", "no"]), help="Whether the first row holds names."
    ),
    click.option("--delimiter", metavar="C", help="The field separator, 'tab' or 'space'."),
    click.option("--decimal", metavar="C", help="The decimal mark: '.' or ','."),
    click.option("--quote", metavar="C", help="The quote character, or 'none'."),
    click.option("--dates", metavar="ORDER", help="How to read 01/02/2024: dmy or mdy."),
)
running = group(
    click.option(
        "--engine",
        type=click.Choice(["local", "spark", "mrjob"]),
        default="local",
        help="Where rounds run.",
    ),
    click.option("--mrjob", metavar="OPTIONS", help="mrjob's own options, such as '-r hadoop'."),
    click.option(
        "--job-per-round",
        is_flag=True,
        help="On Spark or mrjob, run each round as a job, with no workers that call the driver.",
    ),
    click.option(
        "--shards", type=click.IntRange(1, 100_000), metavar="N", help="How many shards to use."
    ),
    click.option(
        "--work-dir",
        metavar="URI",
        help="A place for temporary files and checkpoints that all workers reach.",
    ),
    click.option(
        "--cache-mb",
        type=click.FloatRange(0),
        metavar="MB",
        help="Memory for decoded rows; the rest spills to disk.",
    ),
    click.option(
        "--checkpoint-seconds",
        type=click.FloatRange(0),
        default=10.0,
        metavar="S",
        help="How often a fit is saved.",
    ),
    click.option("--quiet", is_flag=True, help="Show no progress."),
    click.option(
        "--conf",
        metavar="JOB.yaml",
        is_eager=True,
        expose_value=False,
        callback=_load_job_file,
        help="A job file that holds any of these options. Flags win.",
    ),
)


def dataset(locations: Sequence[str], options: Options) -> "Dataset":
    from mapfit.data.dataset import read

    return read(
        locations, **{name: options[name] for name in _READ if options.get(name) is not None}
    )


@contextmanager
def connected(options: Options) -> Iterator["Session"]:
    """A session on the chosen engine, with its progress shown."""
    from mapfit.engines import session

    settings = {name: options[name] for name in ("work_dir", "cache_mb", "checkpoint_seconds")}
    if options["mrjob"] is not None:
        if options["engine"] != "mrjob":
            raise InputError("--mrjob needs --engine mrjob")
        settings["arguments"] = options["mrjob"]
    if options["job_per_round"]:
        if options["engine"] == "local":
            raise InputError("--job-per-round needs --engine spark or --engine mrjob")
        settings["job_per_round"] = True
    with console.progress(options["quiet"]), session(options["engine"], **settings) as live:
        yield live
