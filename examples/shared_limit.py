"""Two kinds of work that call one outside API, and must stay within its quota together.

A backlog of summaries cannot keep chats waiting, since queues take turns at a limit that they
share. From this folder, with ROWQ_URL set:

    rowq migrate
    python -c "import shared_limit as app; app.set_up(); app.answer.send('Hello')"
    rowq worker shared_limit:broker
"""

import rowq

broker = rowq.connect()
chat, summaries = broker.queue("chat"), broker.queue("summaries")


def set_up() -> None:
    broker.limit("model-api").configure(rate=rowq.Rate(500, per=60), max_running=20)
    chat.configure(limit="model-api")
    # Its own limit leaves some of the shared slots to chats, however long a summary takes.
    summaries.configure(limit="model-api", max_running=15)


@chat.task
def answer(question: str) -> str:
    return ask_model(question)


@summaries.task
def summarize(text: str) -> str:
    return ask_model(f"Summarize: {text}")


def ask_model(prompt: str) -> str:
    """Call your provider here."""
    return prompt.upper()
