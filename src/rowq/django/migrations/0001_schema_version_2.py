"""Tells Django that rowq's schema has a new version, for `migrate --check` and `runserver`.

It changes no table. rowq's own migrator does that, before any migration runs (see ../apps.py).
"""

from django.db import migrations, models


class Migration(migrations.Migration):
    operations = (
        migrations.CreateModel(
            "Message",
            [("id", models.BigIntegerField(primary_key=True, serialize=False))],
            options={
                "managed": False,
                "default_permissions": ("view", "change"),
                "permissions": (("work_message", "Can work on cases in the inbox"),),
            },
        ),
    )
