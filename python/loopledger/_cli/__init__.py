"""The `loopledger` command. A subcommand's module is imported only when it runs, for a quick start."""

from __future__ import annotations

import gc
from importlib import import_module
from typing import Any

import click

from .._errors import LoopledgerError
from .output import Exit, say

# In the order of `--help`, each with its module.
_COMMANDS = {
    "run": "run_commands",
    "check": "file_commands",
    "resume": "run_commands",
    "rerun": "run_commands",
    "runs": "history_commands",
    "show": "history_commands",
    "read": "history_commands",
    "stats": "runset_commands",
    "export": "runset_commands",
    "backtest": "backtest_command",
    "diff": "history_commands",
    "save": "history_commands",
    "timeline": "history_commands",
    "graph": "file_commands",
    "schema": "file_commands",
    "serve": "server_commands",
    "worker": "worker_commands",
    "start": "worker_commands",
    "pending": "worker_commands",
    "cancel": "worker_commands",
    "prune": "worker_commands",
    "promote": "worker_commands",
    "migrate": "worker_commands",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        # For a name that is none of them, click suggests one of those that it has.
        for each in [name] if name in _COMMANDS else _COMMANDS:
            self.add_command(getattr(import_module(f".{_COMMANDS[each]}", __name__), each))
        # What is imported by now stays to the end, so the collector need not walk it, nor at the exit.
        gc.freeze()
        return self.commands.get(name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except LoopledgerError as error:
            say("\n".join([str(error), *getattr(error, "__notes__", ())]))
            ctx.exit(Exit.BAD_INPUT)
        except BrokenPipeError:
            raise  # click ends quietly, as `| head` expects
        except OSError as error:  # such as a full disk under standard output
            say(str(error))
            ctx.exit(Exit.FAILED)
        except KeyboardInterrupt:
            ctx.exit(Exit.INTERRUPTED)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit status: 0 success, 1 the run failed, 2 bad file, input or usage, 3 paused, 130 interrupted.",
)
@click.version_option(package_name="loopledger")
def _loopledger() -> None:
    """Run workflows, and see what each round did."""


def main() -> None:
    # On Windows, click would take a path such as `step[*].n` for a file pattern.
    _loopledger(prog_name="loopledger", windows_expand_args=False)
