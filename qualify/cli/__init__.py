"""The `qualify` command. Each subcommand imports what it needs, so that a quick one stays quick."""

import importlib
import pkgutil
import sys
import traceback
from typing import NoReturn

import click

from qualify import __version__
from qualify.model.errors import InputError, UnreachableError
from qualify.report.summary import print_error


def _commands() -> list[click.Command]:
    """Each module of this package lists its own in `COMMANDS`."""
    modules = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    return [command for module in modules for command in getattr(module, "COMMANDS", ())]


@click.group(commands=_commands())
@click.version_option(__version__, prog_name="gpu-qualify")
def cli() -> None:
    """Burn in and health-check GPU hosts, and gate their release.

    \b
    Exit codes: 0 pass or warn; 1 fail, or refused by the gate; 2 bad input; 3 incomplete.
    """


def main() -> NoReturn:
    try:
        sys.exit(cli.main(prog_name="qualify", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.ClickException as error:
        _stop(2, " ".join(error.format_message().split()))
    except InputError as error:
        _stop(2, str(error))
    except UnreachableError as error:
        _stop(3, str(error))
    except (click.Abort, KeyboardInterrupt):
        _stop(3, "interrupted")
    except Exception:
        # Python's own exit code would be 1, which says that the host failed.
        traceback.print_exc()
        _stop(3, "an internal error; nothing can be concluded about the host")


def _stop(status: int, message: str) -> NoReturn:
    print_error(message)
    sys.exit(status)
