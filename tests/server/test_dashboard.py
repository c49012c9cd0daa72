import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import rowq
from rowq.model.streaming import Offset
from rowq.pipeline import Export, Stream
from tests.support.process import MissingServer
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.databases("sqlite"), pytest.mark.xdist_group("browser")]
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        raise MissingServer("Chromium is not on PATH. `make setup` installs it.")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser, serve):
    """Logged in. It fails the test if a page breaks its own policy, or loads from elsewhere."""
    base, faults = serve(tokens="secret"), []
    with browser.new_context(base_url=base) as context:
        context.set_default_timeout(60_000)
        opened = context.new_page()
        opened.on("console", lambda said: "Policy" in said.text and faults.append(said.text))
        opened.on("request", lambda one: one.url.startswith(base) or faults.append(one.url))
        opened.goto("/")
        opened.get_by_label("Token").fill("secret")
        opened.keyboard.press("Enter")
        expect(opened.get_by_role("heading", level=1)).to_have_text("Queues")
        yield opened
    assert faults == []


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).first.click()


def test_dead_messages_are_found_by_payload_and_requeued_after_confirmation(page, queue):
    queue.send_many({"total": total} for total in (50, 150, 250))
    for delivery in queue.receive(3):
        delivery.fail("declined")
    page.reload()
    expect(page.get_by_role("img", name="Finished every minute")).to_be_visible()
    page.get_by_role("link", name="3", exact=True).click()
    page.get_by_label("Payload").fill("total>100")
    press(page, "Search")
    expect(page.locator(".messages tbody tr")).to_have_count(2)

    page.get_by_role("search").get_by_role("button", name="Requeue…").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Requeue 2 messages in jobs?")
    assert queue.find().count() == 0
    page.get_by_label("Your name").fill("Mia")
    press(page, "Yes, requeue")
    expect(page.get_by_role("heading", level=1)).to_have_text("Requeued 2 messages in jobs")
    assert [message.payload["total"] for message in queue.find()] == [150, 250]


def test_one_message_is_edited_from_its_page(page, queue, broker):
    ticket, other = queue.send(1), queue.send(2)
    page.goto(f"/message?id={ticket.id}")
    for action, answer, state in [
        ("reschedule", "in 2h", "scheduled"),
        ("hold", None, "held"),
        ("resume", None, "scheduled"),
        ("assign", "Ada", "assigned"),
        ("move", "other", "ready"),
        ("cancel", None, "cancelled"),
        ("delete", None, None),
    ]:
        page.get_by_role("button", name=f"{action}…").click()
        if answer:
            page.get_by_role("textbox").first.fill(answer)
        if action == "reschedule":  # The browser then keeps it.
            page.get_by_label("Your name").fill("Mia")
        press(page, f"Yes, {action}")
        if action == "move":
            expect(page.get_by_role("alert")).to_contain_text("no queue named other")
            press(page, "Yes, move")
        expect(page.get_by_role("heading", level=1)).to_contain_text("d 1 message in")
        page.get_by_role("link", name="Go back").click()
        assert getattr(broker.get(ticket.id), "state", None) == state
    assert other.get().trail == []


def test_a_filter_that_was_only_typed_narrows_an_edit_and_a_tile(page, queue):
    queue.send_many({"total": total} for total in (50, 150, 250))
    page.goto("/queue?queue=jobs")
    page.get_by_label("Payload").fill("total>100")
    press(page, "Ready 3")
    expect(page.locator(".messages tbody tr")).to_have_count(2)
    page.get_by_label("Payload").fill("total>0")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect(page.get_by_label("State", exact=False).last).to_have_value("ready")
    assert "form_key" not in page.url
    page.get_by_label("Payload").fill("total>200")
    press(page, "Delete…")
    page.get_by_label("Your name").fill("Mia")
    press(page, "Yes, delete")
    expect(page.get_by_role("heading", level=1)).to_have_text("Deleted 1 message in jobs")
    assert [message.payload["total"] for message in queue.find()] == [50, 150]


def test_a_queue_is_paused_paged_and_told_of_a_bad_filter(page, queue):
    queue.send_many(range(51))
    page.goto("/queue?queue=jobs")
    press(page, "Pause queue")
    assert queue.settings().paused
    page.get_by_role("link", name="Next page").click()
    expect(page.locator("tbody code")).to_have_text(["50"])
    page.get_by_label("Payload").fill("total>>")
    press(page, "Search")
    expect(page.get_by_role("alert")).to_contain_text("cannot be read")
    expect(page.get_by_label("Payload")).to_have_value("total>>")


def test_users_text_stays_text_and_numbers_stay_exact(page, broker):
    queue = broker.queue(f"../{MARKUP}")
    queue.send({"html": MARKUP, "big": 2**64 + 1, "turn": "\u202e😀"}, kind=MARKUP, key=MARKUP)
    [delivery] = queue.receive()
    delivery.progress(0.4, MARKUP)
    delivery.retry(ValueError(f"{MARKUP}\x1b"), delay=600)
    page.reload()
    for link in (queue.name, str(delivery.id)):
        with page.expect_navigation():
            page.get_by_role("link", name=link, exact=True).click()
        for text in (MARKUP, str(2**64 + 1), "\\u202e😀", "\\u001b"):
            expect(page.locator("main")).to_contain_text(text)
        expect(page.locator("main img")).to_have_count(0)


def test_workers_schedules_and_streams_are_listed(page, broker, queue):
    broker.schedule("nightly", "0 3 * * *", queue.task(lambda: None).draft())
    broker.queue("events").send(1)
    Stream(broker, "to-the-lake", "events", 10).advance(Offset(0, 0))
    Export(broker, "to-the-archive", 10).advance(Offset(0, 0))
    worker = rowq.Worker(broker)
    worker.start()
    try:
        wait_until(lambda: broker.workers() and broker.schedules())
        page.get_by_role("link", name="Workers").click()
        for text in ("0 of 8", "to-the-lake", "to-the-archive"):
            expect(page.locator("main")).to_contain_text(text)
        page.get_by_role("link", name="Schedules").click()
        expect(page.locator("main")).to_contain_text("0 3 * * *")
    finally:
        worker.stop()


def test_every_page_fits_a_phone_and_follows_the_colour_scheme(page, broker):
    queue = broker.queue("q" * 128)
    queue.send_many(rowq.Draft({"text": "x" * 5000}, kind="k" * 128) for _ in range(3))
    queue.receive()[0].fail("e" * 2000)
    case = queue.take("Ada")
    page.context.add_cookies([{"name": "rowq_name", "value": "Ada", "url": page.url}])
    page.set_viewport_size({"width": 360, "height": 700})
    search = f"queue={queue.name}&state=all"
    paths = ["/", f"/queue?{search}", f"/message?id={case.id}"]
    page.goto(paths[1])
    press(page, "Delete…")
    paths.append(page.url)
    for path in (*paths, "/inbox", "/workers", "/schedules", "/docs"):
        assert page.goto(path).ok
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_an_error_groups_button_keeps_to_the_search(page, queue):
    queue.send_many({"customer": n % 3} for n in range(9))
    for delivery in queue.receive(9):
        delivery.fail("declined")
    page.goto("/queue?queue=jobs&state=dead&where=customer=1")
    expect(page.locator("#dead-errors .count")).to_have_text("3")
    page.get_by_label("Payload").fill("customer>0")
    page.locator("#dead-errors").get_by_role("button").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Requeue 6 messages in jobs?")


def test_refreshing_waits_for_typing_and_a_mistake_is_in_view_on_a_phone(page, queue):
    queue.send(1)
    page.set_viewport_size({"width": 360, "height": 500})
    page.clock.install()
    page.goto("/queue?queue=jobs&refresh=10")
    queue.send(2)
    page.clock.fast_forward(10_000)
    expect(page.get_by_role("button", name="Ready 2")).to_be_visible()
    page.get_by_label("Payload").fill("total>>")
    page.get_by_label("Payload").blur()
    page.clock.fast_forward(30_000)
    for button in ("Delete…", "Search"):
        press(page, button)
        expect(page.get_by_label("Payload")).to_have_value("total>>")
        expect(page.get_by_role("alert")).to_be_in_viewport()
