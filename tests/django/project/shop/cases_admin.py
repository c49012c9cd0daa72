"""Messages in Django's admin."""

import html
import re

from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Permission, User
from django.test import Client, TestCase

from rowq.django import broker

LIST = "/admin/rowq/message/"
SCRIPT = "<script>alert(1)</script>"


def ids_on(response):
    return [message.id for message in response.context["found"]]


class Admin(TestCase):
    @classmethod
    def setUpTestData(cls):
        cls.dead = broker.queue("a").send({"text": SCRIPT}, kind="mail").id
        broker.queue("a").receive()[0].fail(f"Refused: {SCRIPT}")
        cls.ready = broker.queue("b").send(2).id

    def log_in(self, *permissions):
        user = User.objects.create(username=f"staff {permissions}", is_staff=True)
        allowed = Permission.objects.filter(content_type__app_label="rowq")
        user.user_permissions.set(allowed.get(codename=f"{one}_message") for one in permissions)
        self.client.force_login(user)
        return user

    def states(self):
        return [broker.get(one).state for one in (self.dead, self.ready)]

    def ask(self, action, page, *ids):
        """Tick those messages on a page that was loaded before, and go on to the confirmation."""
        boxes = re.findall(r'name="ticked" value="(\w+:(\d+))"', page.text)
        ticked = [value for value, id_ in boxes if int(id_) in ids]
        return self.client.post(LIST, {"action": action, "ticked": ticked}, follow=True)

    def confirm(self, asking):
        return self.client.post(asking.request["PATH_INFO"], follow=True)

    def test_reading_and_changing_each_need_their_permission(self):
        cancel = {"action": "cancel", "ticked": f"ready:{self.ready}"}
        assert "/admin/login/" in self.client.get(LIST).url
        self.log_in()
        assert self.client.get(LIST).status_code == 403
        assert self.client.get(f"{LIST}{self.dead}/").status_code == 403
        self.log_in("view")
        self.assertContains(self.client.get("/admin/"), LIST)
        self.assertNotContains(self.client.get(LIST), "Cancel selected")
        assert self.client.post(LIST, cancel).status_code == 403
        assert self.client.post(f"{LIST}{self.ready}/", cancel).status_code == 403
        from_another_site = Client(enforce_csrf_checks=True)
        from_another_site.force_login(self.log_in("change"))
        assert from_another_site.post(LIST, cancel).status_code == 403
        assert self.states() == ["dead", "ready"]

    def test_messages_are_found_as_in_the_dashboard(self):
        self.log_in("view")
        for query, expected in {
            "": [self.ready],
            "state=all": [self.dead, self.ready],
            "state=all&queue=b": [self.ready],
            "state=all&kind=mail": [self.dead],
            "state=dead&error=refused": [self.dead],
            "state=dead&error=other": [],
            "state=all&where=text!=x&kind=mail": [self.dead],
            f"state=all&id={self.ready}": [self.ready],
        }.items():
            assert ids_on(self.client.get(f"{LIST}?{query}")) == expected, query
        self.assertContains(self.client.get(f"{LIST}?state=odd"), "Select a valid choice")
        self.assertContains(self.client.get(f"{LIST}?from=b&after=odd"), "is not a place")

    def test_pages_lead_through_every_queue(self):
        self.log_in("view")
        broker.queue("a").send_many(range(100))
        broker.queue("c").send_many(range(1000))
        query, ids = "?", []
        while query:
            page = self.client.get(LIST + query)
            ids += map(int, re.findall(rf'href="{LIST}(\d+)/">\1<', page.text))
            query = html.unescape("".join(re.findall(r'href="(.*)" rel="next"', page.text)))
        assert len(ids) == len(set(ids)) == 1101

    def test_a_message_is_shown_as_text(self):
        self.log_in("view")
        for address in (f"{LIST}{self.dead}/", f"{LIST}?state=dead"):
            page = self.client.get(address)
            self.assertContains(page, f"Refused: {html.escape(SCRIPT)}")
            self.assertNotContains(page, SCRIPT)
        assert self.client.get(f"{LIST}{'9' * 30}/").status_code == 404

    def test_requeue_and_cancel_ask_first_then_report_and_log_what_they_did(self):
        self.log_in("change")
        asking = self.ask("requeue", self.client.get(f"{LIST}?state=all"), self.dead, self.ready)
        self.assertContains(asking, "1 left out")
        assert self.states() == ["dead", "ready"]
        self.assertContains(self.confirm(asking), "Requeued: 1. Left alone: 1.")
        asking = self.ask("cancel", self.client.get(f"{LIST}{self.ready}/"), self.ready)
        self.log_in("view")
        assert self.confirm(asking).status_code == 403
        self.log_in("view", "change")
        self.assertContains(self.confirm(asking), "Cancelled: 1.")
        assert self.states() == ["ready", "cancelled"]
        logged = [(one.get_admin_url(), one.change_message) for one in LogEntry.objects.all()]
        assert sorted(logged, key=lambda pair: pair[1]) == [
            (f"{LIST}{self.ready}/", "Cancelled."),
            (f"{LIST}{self.dead}/", "Requeued."),
        ]

    def test_a_double_click_or_a_stale_tab_does_not_run_a_job_twice(self):
        self.log_in("change")
        stale = self.client.get(f"{LIST}?state=finished")
        asking, other_tab = (self.ask("requeue", stale, self.dead) for _ in range(2))
        self.confirm(asking)
        broker.queue("a").receive()[0].fail("Again")
        self.assertContains(self.confirm(asking), "Requeued: 1.")
        self.assertContains(self.confirm(other_tab), "Left alone: 1.")
        assert (broker.get(self.dead).state, LogEntry.objects.count()) == ("dead", 1)
        broker.queue("a").find("dead").requeue()
        broker.queue("a").receive()[0].ack()
        self.assertContains(self.confirm(self.ask("requeue", stale, self.dead)), "Left alone: 1.")
        assert broker.get(self.dead).state == "done"

    def test_a_running_message_is_reported_as_asked_to_stop(self):
        self.log_in("change")
        page = self.client.get(LIST)
        broker.queue("b").receive()
        page = self.confirm(self.ask("cancel", page, self.ready))
        self.assertContains(page, "Asked to stop: 1.")
        self.assertNotContains(page, "Cancelled")
        assert broker.get(self.ready).cancel_requested
