from django.db import models
from django_tenants.models import TenantMixin


class Customer(TenantMixin):
    auto_create_schema = False


class Secret(models.Model):
    """Every schema has this table, and each holds its own name."""

    text = models.TextField()
