"""Reads and writes what a partition keeps: its journal, runs, index and timers."""
