"""huey on SQLite. It deletes a task before running it: one commit a task, and no ack."""

from huey import SqliteHuey

from bench.child import Figures, expect
from bench.timing import Stopwatch, payload


def drain(url: str, count: int, threads: int) -> Figures:
    filename, watch = url.removeprefix("sqlite:///"), Stopwatch(count)

    def handle(message: dict[str, object]) -> None:
        watch.tick()

    filler = SqliteHuey(filename=filename, fsync=False, results=False)
    send = filler.task()(handle)
    for number in range(count):
        send(payload(number))
    expect("Tasks sent", filler.pending_count(), count)
    filler.storage.close()

    huey = SqliteHuey(filename=filename, fsync=True, results=False)
    huey.task()(handle)
    consumer = huey.create_consumer(workers=threads, periodic=False, check_worker_health=False)
    consumer.start()
    figures = watch.finish(lambda: not huey.pending_count())
    consumer.stop(graceful=True)
    return figures
