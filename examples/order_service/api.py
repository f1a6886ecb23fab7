"""The customers' API. The node runs inside it, on the same event loop."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse

import callboard
from order_service.flows import fulfil
from order_service.models import Order, Parcel, Progress, Receipt


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, callboard.Board]]:
    # A fixed port, so that other programs find the server again after a restart.
    async with callboard.serve(fulfil, nats_port=int(os.environ.get("ORDERS_NATS_PORT", "4222"))) as board:
        yield {"board": board}


async def board_of(request: Request) -> callboard.Board:
    board: callboard.Board = request.state.board
    return board


app = FastAPI(title="Orders", lifespan=lifespan)
Board = Annotated[callboard.Board, Depends(board_of)]


@app.exception_handler(callboard.NoSuchRun)
async def no_such_order(request: Request, error: callboard.NoSuchRun) -> JSONResponse:
    return JSONResponse({"detail": "there is no such order"}, 404)


@app.exception_handler(callboard.WorkflowError)
async def order_failed(request: Request, error: callboard.WorkflowError) -> JSONResponse:
    return JSONResponse({"detail": error.error_message}, 409)


@app.put("/orders/{order_id}", status_code=202)
async def place(order_id: str, order: Order, board: Board) -> Progress:
    """The customer chooses the id, so a request that is sent twice places one order."""
    with suppress(callboard.AlreadyStarted):
        await board.start(fulfil, order, id=order_id)
    return await progress(order_id, board)


@app.get("/orders/{order_id}")
async def progress(order_id: str, board: Board) -> Progress:
    return await board.run(order_id).query("progress", returns=Progress)


@app.put("/orders/{order_id}/parcel", status_code=204)
async def pack(order_id: str, parcel: Parcel, board: Board) -> None:
    await board.run(order_id).send("packed", parcel, event_id="packed")


@app.get("/orders/{order_id}/receipt")
async def receipt(order_id: str, board: Board) -> Receipt:
    try:
        return await board.run(order_id, fulfil).result(timeout=20)
    except TimeoutError:
        raise HTTPException(404, "the order has not been shipped yet") from None
