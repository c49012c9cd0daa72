"""The list of commands."""

import typer

from rowq.cli import (
    editing,
    people,
    pipeline,
    queues,
    reading,
    schema,
    sending,
    serve,
    status,
    topics,
    working,
)
from rowq.cli.errors import ExplainingGroup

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
    *(schema.migrate, sending.send, working.worker, serve.serve),
    *(status.stats, reading.list_messages, reading.count, reading.show),
    *(status.workers, status.schedules, status.doctor),
    *(queues.configure, queues.pause, editing.resume),
    *(editing.requeue, editing.patch, editing.reschedule, editing.prioritize, editing.hold),
    *(editing.cancel, editing.delete, editing.move, editing.assign, editing.unassign),
    *(people.take, people.finish, people.defer),
    *(topics.subscribe, topics.unsubscribe, sending.publish, topics.topics),
    *(schema.attach, schema.enqueue, schema.index),
):
    app.command(command.__name__.removesuffix("_messages"))(command)
app.add_typer(pipeline.app, name="pipeline")
