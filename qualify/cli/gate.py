"""`qualify gate`."""

import getpass
import json
import os
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from qualify.files import read_record
from qualify.model.errors import InputError
from qualify.model.findings import Action
from qualify.model.times import format_time
from qualify.report.wording import printable

if TYPE_CHECKING:
    from qualify.gate.keeper import Answer, Gate


def _hosts(_context: click.Context, _parameter: click.Parameter, ranges: Sequence[str]) -> list[str]:
    from qualify.hostlist import expand_hosts

    return list(dict.fromkeys(host for text in ranges for host in expand_hosts(text)))


def _text(_context: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    if text is not None and not text.strip():
        raise InputError(f"--{parameter.name} is empty")
    # Bytes that are not UTF-8 reach Python as surrogates, which no database or JSON can hold.
    return text and text.encode(errors="backslashreplace").decode()


hosts_argument = click.argument("hosts", nargs=-1, required=True, callback=_hosts)
reason_option = click.option("--reason", required=True, callback=_text, help="Why, for the history.")
ticket_option = click.option("--ticket", callback=_text, help="A reference in your ticket system.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.group()
@click.option("--db", metavar="WHERE", envvar="QUALIFY_GATE", show_envvar=True, help="The gate's SQLite file.")
@click.pass_context
def gate(context: click.Context, db: str | None) -> None:
    """Quarantine hosts, and release those that have qualified. HOSTS may be a range: rack01-tray[01-18]."""
    context.obj = db


@gate.command()
@click.option("--drill", is_flag=True, help="For practice: simulated records can release hosts.")
def init(drill: bool) -> None:
    """Make a new gate. One that exists is left as it is."""
    _open(create_drill=drill)
    click.echo(f"The {'drill' if drill else 'production'} gate is ready.")


@gate.command()
@click.argument("records", metavar="RECORD...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--release", is_flag=True, help="Release the hosts that now qualify and that no person holds.")
def submit(records: Sequence[Path], release: bool) -> int:
    """Store run records. A failing one quarantines its host."""
    loaded = [read_record(path) for path in records]
    return _show(_open().submit(loaded, release=release))


@gate.command()
@hosts_argument
@click.option("--override", is_flag=True, help="Release whatever the rules say. The history shows it.")
@click.option("--reason", callback=_text, help="Why, for the history. An override needs one.")
def release(hosts: list[str], override: bool, reason: str | None) -> int:
    """Release the hosts that have qualified, and lift their holds."""
    if override and not reason:
        raise InputError("--override needs --reason")
    return _show(_open().override(hosts, reason) if override and reason else _open().release(hosts, reason))


@gate.command()
@hosts_argument
@reason_option
@ticket_option
def quarantine(hosts: list[str], reason: str, ticket: str | None) -> int:
    """Hold hosts until they qualify again and a person releases them."""
    return _show(_open().quarantine(hosts, reason, ticket))


@gate.command()
@hosts_argument
@click.option("--action", required=True, type=click.Choice([action.value for action in Action]))
@click.option("--part", callback=_text, help="The part that was touched, such as gpu2.")
@click.option("--note", callback=_text, help="What was done, for the history.")
@ticket_option
def repair(hosts: list[str], action: str, part: str | None, note: str | None, ticket: str | None) -> int:
    """File a repair. The hosts must then qualify again."""
    return _show(_open().repair(hosts, Action(action), part, note, ticket))


@gate.command()
@hosts_argument
@reason_option
def retire(hosts: list[str], reason: str) -> int:
    """Take hosts out of the fleet."""
    return _show(_open().retire(hosts, reason))


@gate.command()
@click.argument("hosts", nargs=-1, callback=_hosts)
@json_option
def status(hosts: list[str], as_json: bool) -> int:
    """Show hosts' states. With HOSTS, exits 0 only if all of them are released."""
    found = _open().status(hosts or None)
    if as_json:
        click.echo(json.dumps([entry.model_dump(mode="json") for entry in found], indent=1))
    else:
        for entry in found:
            waiting = f"; waiting for {entry.waiting_for}: {entry.detail}" if entry.waiting_for else ""
            click.echo(printable(f"{entry.host}  {entry.state}  {entry.reason}{waiting}"))
    return int(bool(hosts) and any(entry.state != "released" for entry in found))


@gate.command()
@click.argument("host", callback=_text)
@json_option
def history(host: str, as_json: bool) -> None:
    """Show a host's events, oldest first."""
    events = _open().history(host)
    if as_json:
        click.echo(json.dumps([event.model_dump(mode="json", exclude_none=True) for event in events], indent=1))
        return
    for event in events:
        ticket = f" [{event.ticket}]" if event.ticket else ""
        click.echo(
            printable(f"{format_time(event.at)}  {event.kind:8}  {event.state:11}  {event.by}  {event.reason}{ticket}")
        )


def _open(*, create_drill: bool | None = None) -> "Gate":
    from qualify.gate.keeper import Gate
    from qualify.gate.store import Store

    where = click.get_current_context().obj
    if not where:
        raise InputError("name the gate with --db or QUALIFY_GATE")
    store = Store(where, create_drill=create_drill)
    if store.drill:
        click.echo("This is a drill gate: simulated records can release hosts.", err=True)
    return Gate(store, _operator())


def _operator() -> str:
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        user = f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}"


def _show(answers: Sequence["Answer"]) -> int:
    for answer in answers:
        click.echo(printable(f"{answer.host}  {answer.state}  {answer.message}"), err=answer.refused)
    return int(any(answer.refused for answer in answers))


COMMANDS = [gate]
