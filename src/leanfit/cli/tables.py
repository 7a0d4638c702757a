"""The subcommand that puts saved models side by side."""

from pathlib import Path

import click

from leanfit.api.tables import make_table
from leanfit.cli.inputs import check_output_paths
from leanfit.cli.signatures import FlagValues, select_arguments
from leanfit.errors import InputError, check_choice
from leanfit.storage.saved_model import load
from leanfit.tables.table import RegressionTable

_RENDERERS = {
    "text": lambda table: f"{table}\n",
    "latex": RegressionTable.to_latex,
    "html": RegressionTable.to_html,
    "markdown": RegressionTable.to_markdown,
    "csv": RegressionTable.to_csv,
}


def run_table(values: FlagValues) -> None:
    paths, output_path = values["models"], values.get("output")
    if output_path is not None and "format" in values:
        raise InputError("Pass --format or --output, not both: the extension sets a file's format.")
    render = _RENDERERS[check_choice("--format", values.get("format", "text"), _RENDERERS)]
    check_output_paths([output_path], *paths)
    stems = [Path(path).stem for path in paths]
    headings = values.get("headings", stems if len(set(stems)) == len(stems) else paths)
    if not len(set(headings)) == len(headings) == len(paths):
        raise InputError(f"--headings needs {len(paths)} distinct names, one for each model.")
    models = dict(zip(headings, map(load, paths), strict=True))
    table = make_table(models, **select_arguments(make_table, values))
    if output_path is None:
        click.echo(render(table), nl=False)
    else:
        table.save(output_path)
