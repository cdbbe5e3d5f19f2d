def to_billing() -> str:
    """Pass the customer on to billing."""
    return "handed over"


def pay_back(amount: float, approved: bool) -> str:
    """Stands in for a payment service, which should be given `ctx.key` as its idempotency key."""
    return f"refunded {amount:.2f}" if approved else "the manager declined"
