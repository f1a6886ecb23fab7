"""Expressions, templates and conditions, compiled once per document."""
