"""The HTTP service. It records an order as an event and answers; the workers do the rest."""

import time
import uuid
from datetime import datetime
from typing import Annotated

import msgspec
from msgspec import Meta
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from millweir.apps import Conflict, MillweirError

from .model import Placed, Region
from .shop import Shop

_MAX_BODY = 10_000


class Wish(msgspec.Struct, forbid_unknown_fields=True):
    """A client that gives a `reference` can send the wish again without ordering twice."""

    customer: Annotated[str, Meta(min_length=1, max_length=200)]
    region: Region
    item: str
    quantity: Annotated[int, Meta(ge=1, le=1000)] = 1
    reference: Annotated[str, Meta(pattern=r"\A[\w-]{1,64}\Z")] | None = None


def http_service(shop: Shop) -> Starlette:
    async def read_order(request: Request) -> tuple[str, Placed]:
        body = b""
        async for chunk in request.stream():
            if len(body := body + chunk) > _MAX_BODY:
                raise HTTPException(413, "the order is too long")
        try:
            wish = msgspec.json.decode(body, type=Wish)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise HTTPException(400, str(error)) from None
        if (price := shop.prices.get(wish.item)) is None:
            raise HTTPException(400, f"we sell {', '.join(shop.prices)}, but no {wish.item!r}")
        order = Placed(wish.customer, wish.region, wish.item, wish.quantity, price * wish.quantity)
        return f"{wish.region}-{wish.reference or uuid.uuid4().hex[:16]}", order

    def record(id: str, order: Placed) -> Response:
        started = time.perf_counter()
        try:
            shop.orders.append(id, order, expected_version=0)
        except Conflict:
            if shop.orders.load(id)[0].details != order:
                raise HTTPException(409, "another order has this reference") from None
        timing = f"append;dur={(time.perf_counter() - started) * 1000:.3f}"
        return JSONResponse({"id": id}, 202, {"Server-Timing": timing})

    async def place(request: Request) -> Response:
        return await run_in_threadpool(record, *await read_order(request))

    async def place_in_turn(request: Request) -> Response:
        id, order = await read_order(request)
        problem = await run_in_threadpool(shop.in_turn.handle_in_turn, id, order)
        return JSONResponse({"id": id, "reason": problem}, 201)

    def show(request: Request) -> Response:
        at = None
        if text := request.query_params.get("at"):
            try:
                at = datetime.fromisoformat(text).astimezone()
            except (ValueError, OverflowError):
                raise HTTPException(400, "write `at` as in 2030-01-31T12:00:00Z") from None
        order, version = shop.orders.load(request.path_params["id"], at=at)
        if not version:
            raise HTTPException(404, "there is no such order")
        return JSONResponse(msgspec.to_builtins(order) | {"version": version})

    def search(request: Request) -> Response:
        rows = shop.history.query(
            "SELECT * FROM history WHERE coalesce(customer = :customer, true) "
            "AND instr(lower(printf('%s %s %s %s', customer, item, region, status)), lower(:q)) "
            "ORDER BY placed_at DESC LIMIT 100",
            {"customer": None, "q": "", **request.query_params},
        )
        return JSONResponse(rows)

    def rebuild(_: Request) -> Response:
        return JSONResponse({"generation": shop.history.rebuild()}, 202)

    def explain(_: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            return JSONResponse({"error": error.detail}, error.status_code)
        return JSONResponse({"error": str(error)}, 503)

    shop.prices.sync()
    shop.orders.load("")  # so that the first order does not wait for the index to open
    return Starlette(
        routes=[
            Route("/orders", place, methods=["POST"]),
            Route("/orders", search),
            Route("/orders/{id}", show),
            Route("/in-turn/orders", place_in_turn, methods=["POST"]),
            Route("/history/rebuild", rebuild, methods=["POST"]),
        ],
        exception_handlers={HTTPException: explain, MillweirError: explain},
    )
