"""Messages in Django's admin: search them, read one, and requeue or cancel them.

The search and the edits are the dashboard's. So an edit is shown for confirmation, and then changes
a message only if it is still as it was shown, however often it is confirmed.
"""

import json
import secrets
import time
from collections import Counter
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.admin.options import get_content_type_for_model
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import path, re_path, reverse
from msgspec.structs import replace

import rowq
from rowq.client import confirmed_edits
from rowq.client.broker import database_of
from rowq.client.confirmed_edits import ACTIONS, search_to_edit
from rowq.client.forms import STATES, selection, timed_search
from rowq.client.queue import address_of
from rowq.django import models
from rowq.django.project import broker
from rowq.model.draft import ATTACHED_PREFIX
from rowq.model.figures import Answer, Confirmation, EditRequest
from rowq.model.flow import run
from rowq.model.row import FINAL_STATES
from rowq.model.trail import Author
from rowq.text.where import read_id

_PAGE = 100
_SEARCH_SECONDS = 5
_SHOWN_CHARS = 100_000
_OFFERED = ("requeue", "cancel")
_FIELDS = (
    *("queue", "kind", "state", "priority", "key", "group", "tenant", "attempts", "crashes"),
    *("sent_at", "due_at", "last_attempt_at", "expires_at", "finished_at", "last_error"),
)
_ASKED, _SKIPPED = "Asked to stop", "Left alone"


class _Search(forms.Form):
    queue = forms.ChoiceField(required=False)
    state = forms.ChoiceField(required=False, choices=[(state, state) for state in STATES])
    where = forms.CharField(required=False)
    kind = forms.CharField(required=False)
    key = forms.CharField(required=False)
    tenant = forms.CharField(required=False)
    error = forms.CharField(required=False, label="Error contains")
    id = forms.CharField(required=False)

    def __init__(self, data: Any, queues: list[str]) -> None:
        super().__init__(data)
        self.fields["queue"].choices = [("", "all"), *((name, name) for name in queues)]


@admin.register(models.Message)
class MessageAdmin(admin.ModelAdmin):
    """rowq's tables are no models, so this has views of its own in place of the usual ones."""

    def get_urls(self) -> list[Any]:
        guarded = self.admin_site.admin_view
        return [
            path("", guarded(self.changelist_view), name="rowq_message_changelist"),
            path("<int:object_id>/", guarded(self.change_view), name="rowq_message_change"),
            re_path(
                r"^edit/([0-9a-f]{32})/$", guarded(self.confirm_view), name="rowq_message_edit"
            ),
        ]

    def has_add_permission(self, request: Any) -> bool:
        return False

    def has_delete_permission(self, request: Any, obj: Any = None) -> bool:
        return False

    def changelist_view(self, request: Any, extra_context: Any = None) -> Any:
        if request.method == "POST":
            return self._count(request)
        self._require(self.has_view_permission(request))
        queues = [one.name for one in broker.queues() if not one.name.startswith(ATTACHED_PREFIX)]
        form, query = _Search(request.GET, queues), request.GET.copy()
        found: list[rowq.Message[Any]] = []
        following = None
        if form.is_valid():
            try:
                found, following = _page(queues, form.cleaned_data, query)
            except rowq.InvalidInput as error:
                form.add_error(None, str(error))
        if following:
            query["from"], query["after"] = following
        context = {"form": form, "found": found, "next": following and query.urlencode()}
        return self._render(request, "message_list.html", "Messages", context)

    def change_view(self, request: Any, object_id: int, *_: Any, **__: Any) -> Any:
        if request.method == "POST":
            return self._count(request)
        self._require(self.has_view_permission(request))
        if (message := _get(str(object_id))) is None:
            raise Http404(f"Message {object_id} is neither live nor in history.")
        result = message.to_dict()["result"]
        texts = {"Payload": message.body, "Headers": message.headers, "Result": result}
        context = {
            "shown": message,
            "has_ended": message.state in FINAL_STATES,
            "fields": [(name.replace("_", " "), getattr(message, name)) for name in _FIELDS],
            "texts": [(name, _cut(text)) for name, text in texts.items() if text not in (None, {})],
        }
        return self._render(request, "message.html", f"Message {message.id}", context)

    def confirm_view(self, request: Any, name: str) -> Any:
        self._require(self.has_change_permission(request))
        found: list[Confirmation] = []
        while one := run(confirmed_edits.of_any_queue(database_of(broker), f"{name}{len(found)}")):
            found.append(one)
        if not found or found[0].is_expired:
            raise Http404("This confirmation is too old. Search again, and choose the edit.")
        action = found[0].request.action
        if request.method != "POST":
            shown = [_get(one.request.criteria["id"]) for one in found if one.total]
            context = {
                "action": action,
                "effect": ACTIONS[action].effect,
                "found": list(filter(None, shown)),
                "left_out": sum(not one.total for one in found),
                "succeeded": sum(one.counts.get("done", 0) for one in found),
            }
            return self._render(
                request, "confirm.html", f"{action.capitalize()} messages?", context
            )
        outcomes = Counter(self._apply(request, one) for one in found)
        report = " ".join(f"{words}: {count:,}." for words, count in outcomes.items())
        if outcomes[_SKIPPED]:
            report += " Those have changed since they were listed, or their key is taken."
        level = messages.WARNING if outcomes[_SKIPPED] else messages.SUCCESS
        self.message_user(request, report, level)
        return self._redirect("changelist")

    def _count(self, request: Any) -> Any:
        """Each ticked box names a message and the state that the page showed it in."""
        self._require(self.has_change_permission(request))
        action, name = request.POST.get("action"), secrets.token_hex(16)
        ticked = [text.partition(":") for text in dict.fromkeys(request.POST.getlist("ticked"))]
        chosen = [(state, one) for state, _, id_ in ticked[:_PAGE] if (one := _get(id_))]
        if action not in _OFFERED or not chosen or any(one not in STATES for one, _ in chosen):
            self.message_user(request, "Select messages, then an action.", messages.WARNING)
            return HttpResponseRedirect(request.get_full_path())
        # One confirmation for each, since the admin's log has an entry for each.
        for number, (state, message) in enumerate(chosen):
            queue = broker.queue(message.queue)
            # A worker may have taken it just now, which is no reason not to cancel it.
            wanted = "live" if action == "cancel" else state
            criteria = {"queue": queue.name, "state": wanted, "id": str(message.id)}
            edit = EditRequest(queue.name, action, criteria)
            run(confirmed_edits.create(address_of(queue), f"{name}{number}", edit))
            if ACTIONS[action].among(wanted):
                run(confirmed_edits.count(search_to_edit(queue, edit), f"{name}{number}"))
        return self._redirect("edit", name)

    def _apply(self, request: Any, found: Confirmation) -> str:
        """Returns what has become of the message."""
        if not found.total:
            return _SKIPPED
        edit, author = found.request, Author(request.user.get_username())
        mine = Answer(secrets.token_hex(8), author)  # Tells two clicks apart.
        search = search_to_edit(broker.queue(edit.queue), edit)
        is_first = run(confirmed_edits.apply(search, replace(found, answer=mine))) == mine
        if not found.tally.changed:
            return _SKIPPED
        message = _get(edit.criteria["id"])
        goes_on = edit.action == "cancel" and message and message.state != "cancelled"
        outcome = _ASKED if goes_on else ACTIONS[edit.action].past
        if is_first:
            LogEntry.objects.create(
                user_id=request.user.pk,
                content_type=get_content_type_for_model(self.model),
                object_id=edit.criteria["id"],
                object_repr=f"Message {edit.criteria['id']} in {edit.queue}"[:200],
                action_flag=CHANGE,
                change_message=f"{outcome}.",
            )
        return outcome

    def _redirect(self, view: str, *arguments: str) -> Any:
        name, site = f"admin:rowq_message_{view}", self.admin_site.name
        return HttpResponseRedirect(reverse(name, args=arguments, current_app=site))

    def _render(self, request: Any, template: str, title: str, context: dict[str, Any]) -> Any:
        request.current_app = self.admin_site.name
        shared = {"title": title, "opts": self.opts}
        shared["may_change"] = self.has_change_permission(request)
        context = {**self.admin_site.each_context(request), **shared, **context}
        return TemplateResponse(request, f"admin/rowq/{template}", context)

    def _require(self, is_permitted: bool) -> None:
        if not is_permitted:
            raise PermissionDenied


def _get(id_text: str) -> "rowq.Message[Any] | None":
    try:
        return broker.get(read_id(id_text))
    except rowq.InvalidInput:  # Not a number, or too large for an id.
        return None


def _page(
    queues: list[str], wanted: dict[str, str], place: Any
) -> "tuple[list[rowq.Message[Any]], tuple[str, str] | None]":
    """Queue after queue. Also returns the queue and the position where the next page begins."""
    names = [wanted["queue"]] if wanted["queue"] else queues
    first, after = 0, None
    if place.get("from") in names:
        first, after = names.index(place["from"]), place.get("after") or None
    typed = {"state": "live"} | {field: text for field, text in wanted.items() if text}
    found: list[rowq.Message[Any]] = []
    deadline = time.monotonic() + _SEARCH_SECONDS
    for name in names[first:]:
        if len(found) == _PAGE or (seconds := deadline - time.monotonic()) <= 0:
            return found, (name, "")
        matching = selection(broker.queue(name), typed | {"queue": name})
        part, after = run(timed_search(matching, _PAGE - len(found), after, seconds)), None
        found += part.messages
        if part.next is not None:
            return found, (name, part.next)
    return found, None


def _cut(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    rest = len(text) - _SHOWN_CHARS
    return text if rest <= 0 else f"{text[:_SHOWN_CHARS]}… and {rest:,} more characters"
