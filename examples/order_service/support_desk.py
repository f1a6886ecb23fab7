"""The support desk's pages, in a process of their own. All of Flask's threads share one blocking client."""

from flask import Flask

import callboard
from order_service.models import Progress


def create_app() -> Flask:
    app = Flask(__name__)
    board = callboard.connect_sync()

    @app.errorhandler(callboard.NoSuchRun)
    def no_such_order(error: callboard.NoSuchRun) -> tuple[dict[str, str], int]:
        return {"detail": "there is no such order"}, 404

    @app.get("/orders/<order_id>")
    def show(order_id: str) -> dict[str, str]:
        progress = board.run(order_id).query("progress", returns=Progress)
        return {"summary": f"{progress.stage}: {', '.join(progress.done)}"}

    @app.post("/orders/<order_id>/cancel")
    def cancel(order_id: str) -> tuple[str, int]:
        board.run(order_id).cancel()
        return "", 202

    return app
