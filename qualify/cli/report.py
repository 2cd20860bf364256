"""`qualify report`."""

from collections.abc import Sequence
from pathlib import Path

import click

from qualify import files
from qualify.model.errors import InputError


@click.command()
@click.argument("records", metavar="RECORD...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--out", metavar="FILE.html", required=True, type=click.Path(path_type=Path))
def report(records: Sequence[Path], out: Path) -> None:
    """Write one HTML page for one or more run records."""
    from qualify.report.html import render_report

    if out.suffix == ".json" or out.resolve() in [record.resolve() for record in records]:
        raise InputError(f"--out {out} could overwrite a record; name an .html file")
    files.write_output(out, render_report([files.read_record(record) for record in records]))
    click.echo(out)


COMMANDS = [report]
