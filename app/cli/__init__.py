"""The `warmloop` command. Subcommands import their dependencies lazily, for a fast startup."""

import io
import os
import signal
import sys
from typing import Any

import click

from app.cli.apply import apply
from app.cli.check_recordings import check_recordings
from app.cli.demo import demo
from app.cli.dev.command import dev
from app.cli.dev.errors import DevError
from app.cli.doctor import doctor
from app.cli.errors import EXIT_BROKEN_PIPE, EXIT_INTERRUPTED, CommandError
from app.cli.export import export
from app.cli.keys import keys
from app.cli.plan import plan
from app.cli.run import run
from app.cli.server_commands import migrate, rotate_secrets, serve, worker
from app.cli.tenants import tenants
from app.cli.usage import usage
from app.core.errors import StartupError
from app.simulator.command import simulator


class _RootGroup(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            # Model output may contain characters that the locale cannot encode.
            sys.stdout.reconfigure(errors="replace")
        try:
            return super().invoke(ctx)
        except (StartupError, DevError) as error:
            raise CommandError(str(error)) from None
        except KeyboardInterrupt:
            # A calling shell loop stops only if the process is terminated by SIGINT.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)
        except click.Abort:
            ctx.exit(EXIT_INTERRUPTED)
        except BrokenPipeError:
            # Otherwise Python flushes to the closed pipe at exit and prints an error.
            for stream in sys.stdout, sys.stderr:
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            ctx.exit(EXIT_BROKEN_PIPE)


@click.group(
    cls=_RootGroup,
    commands=[
        *(dev, demo, simulator, check_recordings),
        *(migrate, serve, worker, rotate_secrets),
        *(run, apply, usage, export, plan, tenants, keys, doctor),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="warmloop")
def main() -> None:
    """Serve Claude agents to many tenants on one provider quota."""
