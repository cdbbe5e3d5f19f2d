"""A support chat. Any number of its processes can share one store, and each can serve any request.

The headers `X-Tenant` and `X-User` stand in for a login, and any user of a tenant may act as its manager.
"""

import json
import os
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

import loopledger
from fastapi import Body, Depends, FastAPI, Header, HTTPException
from fastapi.responses import JSONResponse, StreamingResponse
from steps import pay_back, to_billing

workflow = loopledger.load(Path(__file__).with_name("workflow.yaml"), executors=[pay_back, to_billing])
agent = workflow.as_agent()
store = loopledger.Store(os.environ.get("LOOPLEDGER_STORE", "desk.db"))


@asynccontextmanager
async def lifespan(app):
    async with loopledger.Worker(store, [workflow]):
        yield


app = FastAPI(lifespan=lifespan)
Tenant = Annotated[str, Header(alias="X-Tenant")]


def tags_of(tenant: Tenant, user: Annotated[str, Header(alias="X-User")]):
    return {"tenant": tenant, "user": user}


Tags = Annotated[dict, Depends(tags_of)]


def chat_of(tags: Tags):
    """Each user has one chat."""
    return agent.session(id=json.dumps([*tags.values()]), store=store, tags=tags)


Chat = Annotated[loopledger.Session, Depends(chat_of)]


@app.exception_handler(loopledger.LoopledgerError)
async def refuse(request, error):
    if isinstance(error, loopledger.StoreError):
        return JSONResponse({"detail": "the store is not available"}, 503)
    return JSONResponse({"detail": str(error)}, 409 if isinstance(error, loopledger.ResumeError) else 422)


@app.post("/chat")
def send(chat: Chat, tenant: Tenant, message: Annotated[str, Body()], message_id: Annotated[str, Body()]):
    """A client that got no response sends the same `message_id` again."""
    return {"turn": chat.start(message, message_id=message_id, group=tenant)}


@app.get("/chat")
def read(chat: Chat, tags: Tags):
    """What a page needs after a reload: the messages, and the turns whose events it should follow."""
    runs = reversed(store.runs(tags=tags, limit=20))
    turns = [run.run_id for run in runs if run.status in ("Queued", "Running", "Interrupted")]
    return {"messages": chat.messages, "turns": turns}


@app.get("/chat/turns/{turn}")
def follow(turn: str, tags: Tags, last_event_id: Annotated[str | None, Header()] = None):
    """Server-sent events, each with text to `add` to the reply, or a count of characters to `discard`."""
    if turn not in {run.run_id for run in store.runs(tags=tags)}:
        raise HTTPException(404)

    async def changes():
        async for event in store.aevents(turn, after=last_event_id):
            if event.kind in ("token", "retry"):
                change = {"add": event.data} if event.kind == "token" else {"discard": event.data["discard"]}
                yield f"id: {event.id}\ndata: {json.dumps(change)}\n\n"

    return StreamingResponse(changes(), media_type="text/event-stream")


@app.post("/chat/stop")
def stop(chat: Chat):
    chat.cancel()


@app.delete("/chat")
def erase(tags: Tags):
    store.erase(tags=tags)


@app.get("/approvals")
def list_approvals(tenant: Tenant):
    return [{"turn": p.run_id, "pause": p.id, **p.output} for p in store.pending(tags={"tenant": tenant})]


@app.post("/approvals/{turn}")
def decide(turn: str, pause: str, answer: dict, tenant: Tenant):
    if not store.pending(turn, tags={"tenant": tenant}):
        raise HTTPException(404)
    store.answer(turn, answer, pause=pause)


@app.get("/cost")
def cost(tenant: Tenant):
    """In US dollars. A chat's cost is unknown if one of its replies was cut off before it was counted."""
    chats = store.chats(tags={"tenant": tenant})
    return {chat.tags["user"]: agent.session(id=chat.id, store=store).usage["cost"] for chat in chats}
