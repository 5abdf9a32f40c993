"""The commands. Each imports what it needs when it runs, so that `--help` is instant."""

import sys
from typing import Annotated

import typer

from vprim.errors import VprimError
from vprim.platform import environment
from vprim_cli import claims, cluster, data, export, models, pipeline, runs

app = typer.Typer(
    help="Train vision-language models that point while they reason.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(pipeline.commands, name="pipeline")
app.add_typer(runs.commands, name="runs")
app.add_typer(data.commands)
app.add_typer(models.commands)
app.add_typer(export.commands)
app.add_typer(cluster.commands)
app.command()(pipeline.run)
app.command()(claims.claims)


@app.command()
def ui(port: Annotated[int, typer.Option(min=1, max=65535)] = 5000) -> None:
    """Serve MLflow's pages on this machine, to follow and compare runs."""
    from vprim.platform.tracking import serve_ui

    serve_ui(port, lambda message: typer.echo(message, err=True))


def main() -> None:
    environment.collect_garbage_seldom()
    try:
        app()
    except (VprimError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(1)
