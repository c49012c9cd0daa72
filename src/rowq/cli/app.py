"""The list of commands, and how their errors are shown."""

import io
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from rowq.cli import edit, pipeline, processes, read, schema, send, settings, status
from rowq.cli.output import WrongUsage, remark
from rowq.model.errors import RowqError


class Commands(click.Group):
    """Every command runs inside this group, so none needs to catch a RowqError."""

    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        with _explained():
            return super().make_context(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        with _explained():
            return super().invoke(ctx)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # By subject, as they are given below.


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    # Click ends quietly for these. A pipe breaks as after `| head`.
    except (BrokenPipeError, click.exceptions.Exit, click.Abort):
        raise
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    except (RowqError, OSError) as error:
        remark(f"Error: {error}")
        raise SystemExit(2 if isinstance(error, WrongUsage) else 1) from None
    except click.ClickException as error:
        # The parser quotes arguments that it does not expect, and one may be a URL.
        error.show(text := io.StringIO())
        remark(text.getvalue().rstrip(), indent="")
        raise SystemExit(error.exit_code) from None
    except Exception:
        remark(traceback.format_exc().rstrip())  # A fault of ours, whose text may quote a user's.
        raise SystemExit(1) from None


_pipeline = Commands(
    "pipeline",
    [
        *(pipeline.load, pipeline.run, pipeline.mirror, pipeline.export),
        *(pipeline.write_report, pipeline.streams, pipeline.release),
    ],
    help="Load, stream, export and analyse messages with Spark.",
)

app = Commands(
    "rowq",
    [
        *(schema.migrate, send.send, processes.worker, processes.serve),
        *(status.stats, read.list_messages, read.count, read.show),
        *(status.workers, status.schedules, status.doctor),
        *(settings.configure, settings.pause, edit.resume, settings.tenants, settings.limits),
        *(edit.requeue, edit.patch, edit.reschedule, edit.prioritize, edit.hold),
        *(edit.cancel, edit.delete, edit.move, edit.assign, edit.unassign, edit.erase),
        *(edit.take, edit.finish, edit.defer, send.signal),
        *(settings.subscribe, settings.unsubscribe, send.publish, settings.topics),
        *(schema.attach, schema.enqueue, schema.index, schema.copy, _pipeline),
    ],
    help="A message and job queue in the SQL database that you already have.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
