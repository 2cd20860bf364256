"""The `qualify` command. Each subcommand imports what it needs, so that a quick one stays quick."""

import importlib
import pkgutil
import sys
import traceback
from typing import NoReturn

import click

from qualify import __version__
from qualify.model.errors import InputError, UnreachableError


class _Commands(click.Group):
    """Each module of this package lists its own in `COMMANDS`. One that is named for a command is tried first."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        self._load(self._modules())
        return super().list_commands(ctx)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        modules = self._modules()
        for likely in ([name for name in modules if name.partition("_")[0] == cmd_name], ["host"], modules):
            if cmd_name not in self.commands:
                self._load(likely)
        return super().get_command(ctx, cmd_name)

    @staticmethod
    def _modules() -> list[str]:
        return [module.name for module in pkgutil.iter_modules(__path__)]

    def _load(self, modules: list[str]) -> None:
        for name in modules:
            for command in getattr(importlib.import_module(f"{__name__}.{name}"), "COMMANDS", ()):
                self.add_command(command)


@click.group(cls=_Commands)
@click.version_option(__version__, prog_name="gpu-qualify")
def cli() -> None:
    """Burn in and health-check GPU hosts, and gate their release.

    \b
    qualify doctor                      what this machine lacks
    qualify run                         three minutes of checks on it
    qualify demo                        the whole story, simulated
    eval "$(_QUALIFY_COMPLETE=bash_source qualify)"    completion; also zsh_source, fish_source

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
    from qualify.report.summary import print_error

    print_error(message)
    sys.exit(status)
