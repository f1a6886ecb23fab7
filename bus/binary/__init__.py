"""The nats-server program: where it is looked for, and how it is fetched."""
