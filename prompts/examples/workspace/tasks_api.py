"""A task list behind OAuth, for the example only: everyone who asks is granted a new account."""

import secrets
import sys
from collections import defaultdict

from aiohttp import web
from yarl import URL

routes = web.RouteTableDef()
tasks = defaultdict(dict)  # By token, then by Idempotency-Key.


@routes.get("/authorize")
async def authorize(request):
    answer = {"code": secrets.token_hex(8), "state": request.query["state"]}
    raise web.HTTPFound(URL(request.query["redirect_uri"]).update_query(answer))


@routes.post("/token")
async def token(request):
    form = await request.post()
    return web.json_response({"access_token": f"demo-{form['code']}", "token_type": "Bearer"})


@routes.get("/tasks")
async def list_tasks(request):
    return web.json_response(list(tasks_of(request).values()))


@routes.post("/tasks")
async def add_task(request):
    task = tasks_of(request).setdefault(request.headers["Idempotency-Key"], await request.json())
    return web.json_response(task, status=201)


def tasks_of(request):
    if not (credential := request.headers.get("Authorization", "")).startswith("Bearer demo-"):
        raise web.HTTPUnauthorized
    return tasks[credential]


if __name__ == "__main__":
    app = web.Application()
    app.add_routes(routes)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]) if sys.argv[1:] else 8202)
