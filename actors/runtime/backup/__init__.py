"""Copies a store to a file, and fills a store from one."""
