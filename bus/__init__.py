"""What the runtime needs of a broker, on JetStream and in memory, and the local server."""
