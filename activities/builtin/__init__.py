"""The activities that deal with the engine itself: its clock, schedules, webhooks and telemetry."""
