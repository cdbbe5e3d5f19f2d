"""A saga: book each part of a trip and pay, and if anything fails, cancel what was booked, last first."""

from loopledger import Context, StepFailed, flow, step

PRICES = {"flight": 320, "hotel": 450, "car": 90}


@step(retry=2)
def book(ctx: Context, part: str) -> str:
    # A real service would get `ctx.key` as its idempotency key, so that a retry does not book twice.
    return f"{part}-{ctx.key}"


@step(retry=5)
def cancel(booking: str) -> None:
    print("cancelled", booking)


@step
def pay(amount: int, balance: int) -> int:
    if amount > balance:
        raise ValueError(f"the trip costs {amount}, and the balance is {balance}")
    return balance - amount


@flow
def trip(balance: int) -> dict[str, object]:
    bookings: list[str] = []
    try:
        for part in PRICES:
            bookings.append(book(part))
        return {"bookings": bookings, "balance": pay(sum(PRICES.values()), balance)}
    except StepFailed:
        for booking in reversed(bookings):
            cancel(booking)
        raise
