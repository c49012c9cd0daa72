"""Django's users in the dashboard and the inbox."""

from django.conf import settings
from django.contrib.auth.models import Permission, User
from django.test import TransactionTestCase

import rowq
from rowq.django import broker, host, identify
from rowq.django.host import current_connection
from rowq.server import create_app
from tests.server.forms import load
from tests.server.serving import client, serving


class InTheDashboard(TransactionTestCase):
    def test_a_user_may_do_what_their_permissions_say_under_their_own_name(self):
        if host.is_in_memory(current_connection()):
            self.skipTest("A server cannot share a database that is in memory.")
        ticket, user = broker.queue("refunds").send(1), User.objects.create(username="ann")
        with (
            rowq.connect(host.whole_url(current_connection())) as own,
            serving(create_app(own, identify=identify, tokens={})) as base,
            client(base) as http,
        ):

            def statuses():
                return [http.get(path).status_code for path in ("/team", "/inbox", "/edit")]

            assert statuses() == [303] * 3
            self.client.force_login(user)
            name = settings.SESSION_COOKIE_NAME
            http.cookies[name] = self.client.cookies[name].value
            assert statuses() == [403] * 3
            user.user_permissions.add(Permission.objects.get(codename="work_message"))
            assert statuses() == [403, 200, 403]
            load(http, "/inbox").press("Take next", queue="refunds").press("Finish")
            user.user_permissions.add(Permission.objects.get(codename="view_message"))
            assert statuses() == [200, 200, 403]
            User.objects.update(is_active=False)
            assert statuses() == [303] * 3
        assert [entry.who for entry in ticket.get().trail] == ["ann", "ann"]
