"""A support chat, mounted in a shop's own app. Any number of its processes can share one store.

The headers `X-Tenant` and `X-User` stand in for the shop's login. Managers open /desk/, where they approve
refunds, with any user name and the password in `MANAGER_PASSWORD`.
"""

import os
import secrets
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

import loopledger
from fastapi import Depends, FastAPI, Header, HTTPException, Request
from fastapi.security import HTTPBasic
from loopledger.server import Access, create_app
from steps import pay_back, to_billing

workflow = loopledger.load(Path(__file__).with_name("workflow.yaml"), executors=[pay_back, to_billing])
store = loopledger.Store(os.environ.get("LOOPLEDGER_STORE", "desk.db"))
ask_for_password = HTTPBasic()


async def require_manager(request: Request):
    given, password = (await ask_for_password(request)).password, os.environ.get("MANAGER_PASSWORD")
    if not password or not secrets.compare_digest(given.encode(), password.encode()):
        raise HTTPException(401, headers={"WWW-Authenticate": "Basic"})


async def authorize(request: Request):
    if "x-user" in request.headers:
        return Access(tags={"tenant": request.headers["x-tenant"], "user": request.headers["x-user"]})
    await require_manager(request)
    return Access(operator=True)


@asynccontextmanager
async def lifespan(app):
    async with loopledger.Worker(store, [workflow], grace=20):
        yield


app = FastAPI(lifespan=lifespan)
app.mount("/desk", create_app(store, [workflow], authorize=authorize))


@app.delete("/me")
def erase(x_tenant: Annotated[str, Header(min_length=1)], x_user: Annotated[str, Header(min_length=1)]):
    """Deletes all that the store has of this user."""
    store.erase(tags={"tenant": x_tenant, "user": x_user})


@app.get("/cost/{tenant}", dependencies=[Depends(require_manager)])
def cost(tenant: str):
    """What each of a tenant's users has cost, in US dollars."""
    return {row["user"]: row["cost"] for row in store.select(tags={"tenant": tenant}).usage(by="user")}
