"""`kafka.publish` and `rabbit.publish`, and the way to a broker that they share with triggers."""
