"""The list of commands."""

import typer

from rowq.cli import edit, people, processes, read, schema, send, settings, status, topics
from rowq.cli.options import with_schema_name
from rowq.cli.output import ExplainingGroup
from rowq.cli.pipeline import pipeline_app

app = typer.Typer(
    cls=ExplainingGroup,
    help="A message and job queue in the SQL database that you already have.",
    no_args_is_help=True,
    add_completion=False,
    # Plain help loads quickly, and a plain traceback shows no variable that holds a password.
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

for command in (
    *(schema.migrate, send.send, processes.worker, processes.serve),
    *(status.stats, read.list_messages, read.count, read.show),
    *(status.workers, status.schedules, status.doctor),
    *(settings.configure, settings.pause, edit.resume, settings.tenants, settings.limits),
    *(edit.requeue, edit.patch, edit.reschedule, edit.prioritize, edit.hold),
    *(edit.cancel, edit.delete, edit.move, edit.assign, edit.unassign, edit.erase),
    *(people.take, people.finish, people.defer, send.signal),
    *(topics.subscribe, topics.unsubscribe, send.publish, topics.topics),
    *(schema.attach, schema.enqueue, schema.index, schema.copy),
):
    app.command(command.__name__.removesuffix("_messages"))(with_schema_name(command))
app.add_typer(pipeline_app, name="pipeline")
