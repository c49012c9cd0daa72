import re
import subprocess
import sys

import pytest

PROGRAM = """
import rowq

orders = rowq.connect().queue("orders")

@orders.task
def refund(order_id: int) -> str:
    return ""

@orders.handler(kind="ship", timeout=5)
def ship(delivery: rowq.Delivery[int]) -> None:
    delivery.ack()
    delivery.payload.upper()  # wrong

async def main() -> None:
    ticket: rowq.Ticket = await orders.aio.send(1, delay=5)
    await orders.aio.send(1, priority="high")  # wrong
    await refund.aio.send("7")  # wrong

count: int = orders.find("dead").requeue(limit=5).changed
refund.using(delay=60).send(order_id=7)
refund.using(delay=60).send(order="7")  # wrong
orders.send(1, dealy=5)  # wrong

def charge(cents: int) -> str:
    return ""

def book(conn: object, charge_id: str) -> int:
    return 1

async def fetch(url: str) -> bytes:
    return b""

@orders.workflow
def fulfil(steps: rowq.Steps, order_id: int) -> int:
    steps.run("charge", charge, "5")  # wrong
    steps.run("charge", charge, 5).bit_length()  # wrong
    steps.transaction("book", book, 5)  # wrong
    return steps.transaction("book", book, steps.run("charge", charge, 5))

@orders.workflow(max_attempts=3)
async def crawl(steps: rowq.Steps, url: str) -> bytes:
    (await steps.run("fetch", fetch, url)).encode()  # wrong
    return await steps.run("fetch", fetch, url)

@orders.task
async def weigh(parcel: int) -> float:
    return 1.0

@orders.workflow
def typed(steps: rowq.Steps) -> None:
    steps.using(timeout=5).call("refund", refund.draft(7)).upper()
    steps.call("weigh", weigh.draft(7)).upper()  # wrong
    steps.gather("all", [refund.draft(7)])[0].bit_length()  # wrong
    steps.gather("all", [refund.draft(7)], return_exceptions=True)[0].upper()  # wrong
    steps.call("ask", rowq.Draft(1)).anything()

@orders.workflow
async def awaited(steps: rowq.AsyncSteps) -> None:
    (await steps.call("refund", refund.draft(7))).upper()
    (await steps.run("charge", charge, 5)).upper()
    (await steps.run("fetch", fetch, "")).decode()
    (await steps.gather("all", [weigh.draft(7)]))[0].upper()  # wrong
    (await (await weigh.aio.send(7)).aio.wait()).upper()  # wrong

refund.send(7).wait().bit_length()  # wrong
awaited.send().cancel(force=True)
fulfil.send(order_id=7).signal("go")
crawl.send(7)  # wrong
rowq.Wroker  # wrong
"""


@pytest.mark.slow
def test_a_type_checker_sees_through_tasks_and_aio(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", tmp_path / "program.py"]
    report = subprocess.run(command, capture_output=True, text=True).stdout
    flagged = {int(line) for line in re.findall(r"program\.py:(\d+): error", report)}
    wrong = {n for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert flagged == wrong, report
