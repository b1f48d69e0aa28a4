"""Host tools that close over a SQLite connection. The sandbox never sees the database."""

import sqlite3
import threading

from retinue import ToolContext, tool

# Each call of a sync tool has a thread of its own, so the connection is shared under a lock.
db = sqlite3.connect(":memory:", check_same_thread=False)
db.row_factory = sqlite3.Row
lock = threading.Lock()
db.executescript("""
    create table orders (id integer primary key, customer text, item text, cents integer);
    create table refunds (order_id integer primary key, call_id text);
    insert into orders values (1, 'C-17', 'kettle', 4200), (2, 'C-99', 'teapot', 1850);
""")


@tool(idempotent=True)
def latest_order(customer: str) -> sqlite3.Row | None:
    """Find a customer's most recent order.

    Args:
        customer: The customer's number, such as C-17.
    """
    with lock:
        query = "select * from orders where customer = ? order by id desc"
        return db.execute(query, [customer]).fetchone()


@tool(approval=True, idempotent=True)
def refund(order: int, context: ToolContext) -> str:
    """Pay an order back in full.

    Args:
        order: The order's id.
    """
    with lock, db:
        found = db.execute("select * from orders where id = ?", [order]).fetchone()
        if found is None:
            raise LookupError(f"there is no order {order}")
        # A retry has the call id of its first attempt, and so is told apart from a second refund.
        db.execute("insert or ignore into refunds values (?, ?)", [order, context.call_id])
        paid = db.execute("select call_id from refunds where order_id = ?", [order]).fetchone()
        if paid["call_id"] != context.call_id:
            raise ValueError(f"order {order} has been refunded already")
    return f"Refunded {found['cents']} cents for the {found['item']}."
