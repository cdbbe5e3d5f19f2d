from dataclasses import dataclass
from typing import Any

from loopledger import Graph, Tool, first
from steps import pay_back, to_billing


@dataclass
class Turn:
    message: str
    messages: list[dict[str, Any]]
    previous: dict[str, Any] | None = None


@dataclass
class Refund:
    amount: float


@dataclass
class Verdict:
    approved: bool
    amount: float | None = None


refund = Graph("refund", input=Refund, description="Ask a manager to refund an amount.")
manager = refund.checkpoint("manager", answer=Verdict).takes(amount=refund.input.amount)
pay = refund.node(pay_back, "pay").takes(
    amount=first(manager.out.amount, refund.input.amount), approved=manager.out.approved
)
refund.chain(manager, pay, refund.response("done", result=pay.out))

graph = Graph("desk", input=Turn)
llm = graph.provider(
    "llm",
    base_url="${LLM_URL:-http://localhost:8080/v1}",
    api_key="${LLM_API_KEY:-}",
    default_model="${LLM_MODEL:-default}",
    prices={"default": {"input": 0.25, "output": 2}},
)
start = graph.start()
front = graph.generate(
    "front",
    llm,
    system_prompt="You work at a shop's front desk. Pass questions about money on to billing.",
    messages=graph.input.messages,
    stream=True,
    summarize=True,
    tools=[Tool(to_billing, ends_turn=True)],
)
billing = graph.generate(
    "billing",
    llm,
    system_prompt="You work at a shop's billing desk.",
    messages=graph.input.messages,
    stream=True,
    summarize=True,
    tools=[refund],
)

graph.edge(start, billing, when="input.previous && input.previous.desk == 'billing'")
graph.edge(start, front, is_default=True)
graph.edge(front, billing, when=front.tool.name == "to_billing")
graph.edge(front, graph.response("front_replies", reply=front.out.output, desk="front"), is_default=True)
graph.edge(billing, graph.response("billing_replies", reply=billing.out.output, desk="billing"))
