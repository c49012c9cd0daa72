"""An application for `rowq worker examples/shop.py:broker`, on $ROWQ_URL or ./rowq.db."""

import rowq

broker = rowq.connect()


@broker.queue("orders").handler
def ship(delivery: rowq.Delivery[dict]) -> str:
    if not (country := delivery.payload.get("country")):
        raise rowq.Fail("The order has no country")
    return f"shipped to {country}"
