"""`RunFilter` is public under this name as well."""

from callboard.client.listing import RunFilter

__all__ = ["RunFilter"]
