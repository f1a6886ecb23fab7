"""Incoming webhooks: calls from other services, which prove their sender by a signature and need no token."""
