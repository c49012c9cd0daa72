"""A stand-in for rowq's messages, which gives them permissions and a place in the admin."""

from typing import Any

from django.db import models


class _NoRows(models.Manager):
    def get_queryset(self) -> Any:
        return super().get_queryset().none()  # So `dumpdata` looks for no table.


class Message(models.Model):
    id = models.BigIntegerField(primary_key=True)

    objects = _NoRows()

    class Meta:
        managed = False
        default_permissions = ("view", "change")
        permissions = (("work_message", "Can work on cases in the inbox"),)
