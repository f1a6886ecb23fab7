"""`websocket.subscribe`."""
