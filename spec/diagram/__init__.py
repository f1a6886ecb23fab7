"""Draws a program."""
