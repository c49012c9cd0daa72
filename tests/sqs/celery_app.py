"""An ordinary Celery application. Only its broker's URL says that this is not Amazon."""

import os

from celery import Celery

app = Celery("shop", broker=os.environ["SQS_BROKER_URL"])
app.conf.broker_transport_options = {
    "region": "us-east-1",
    "is_secure": False,
    "wait_time_seconds": 1,
}


@app.task(name="note", bind=True, acks_late=True)
def note(self, path, text):
    if text == "flaky" and self.request.retries == 0:
        raise self.retry(countdown=0)
    with open(path, "a") as notes:
        print(text, file=notes)
