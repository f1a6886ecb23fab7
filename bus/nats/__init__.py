"""The broker on NATS JetStream, and the local server."""
