"""Settle a call in doubt by asking the payment service what happened.

    python examples/settle_payment.py [FOLDER]

A mock payment service on loopback drops two connections: one after it has paid, and one before. To the graph both
look the same. On the retry the ledger asks the service, so each order is refunded exactly once.
"""

import json
import sys
import tempfile
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import RetryPolicy

from repo_checkpointer import Outcome, RepoSaver


class PaymentService(HTTPServer):
    """It serves one request at a time, so a lookup never overtakes a payment. It does not deduplicate."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.refunds = []
        self.drops = {"order-17": "after paying", "order-18": "before paying"}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        refund = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        drop = self.server.drops.pop(refund["order_id"], None)
        if drop != "before paying":
            refund["receipt"] = f"re_{len(self.server.refunds) + 1}"
            self.server.refunds.append(refund)
        if drop:
            print(f"  service: dropped the connection {drop}")
        else:
            self.answer(refund)

    def do_GET(self):
        reference = self.path.rpartition("/")[2]
        self.answer([refund for refund in self.server.refunds if refund["reference"] == reference])

    def answer(self, value):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())

    def log_message(self, *_):
        pass


class Order(TypedDict, total=False):
    order_id: str
    amount: int
    receipt: str


def build_graph(saver, address):
    def request(method, path, body=None):
        connection = HTTPConnection(*address, timeout=30)
        try:
            connection.request(method, path, body and json.dumps(body))
            return json.load(connection.getresponse())
        finally:
            connection.close()

    def ask_the_service(call):
        found = request("GET", f"/refunds/{call.id}")
        print(f"  ledger: in doubt, and the service says that it {'happened' if found else 'did not happen'}")
        return Outcome(happened=True, result=found[0]["receipt"]) if found else Outcome(happened=False)

    # A refused connection proves that nothing was paid. A dropped one proves nothing.
    @saver.ledger.once(in_doubt=ask_the_service, retry_on=ConnectionRefusedError)
    def refund(order_id: str, amount: int) -> str:
        body = {"order_id": order_id, "amount": amount, "reference": saver.ledger.current_key()}
        return request("POST", "/refunds", body)["receipt"]

    def pay(state: Order):
        return {"receipt": refund(state["order_id"], state["amount"])}

    builder = StateGraph(Order).add_node(pay, retry_policy=RetryPolicy(initial_interval=0.05, jitter=False))
    return builder.add_edge(START, "pay").compile(checkpointer=saver)


def main(folder):
    with PaymentService() as service, RepoSaver(folder) as saver:
        threading.Thread(target=service.serve_forever, args=(0.02,), daemon=True).start()
        graph = build_graph(saver, service.server_address)
        for order_id in ("order-17", "order-18"):
            print(order_id)
            state = graph.invoke({"order_id": order_id, "amount": 40}, {"configurable": {"thread_id": order_id}})
            print(f"  graph: refunded, with the receipt {state['receipt']}")
        service.shutdown()
    print(f"The service paid: {', '.join(refund['order_id'] for refund in service.refunds)}")


if __name__ == "__main__":
    if sys.argv[1:]:
        main(sys.argv[1])
    else:
        with tempfile.TemporaryDirectory() as temporary:
            main(temporary)
