"""Reads users' Kafka topics and RabbitMQ queues. Only `feed.py` can be imported without the extras."""
