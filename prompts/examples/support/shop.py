"""A demo shop for the Support agent. Run it as `SHOP_KEY=... python3 shop.py [PORT]`."""

import hmac
import json
import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote

AUTHORIZATION = f"Bearer {os.environ['SHOP_KEY']}".encode()
ORDERS = {
    "ann": {
        "1042": {"status": "delivered", "prices_usd": {"Rear wheel": 240, "Inner tube": 8}},
        "1057": {"status": "in transit", "prices_usd": {"Helmet": 65}},
    },
    "bob": {"1063": {"status": "not shipped", "prices_usd": {"Saddle": 90}}},
}
refunds = {}  # By Idempotency-Key, so that a repeated request pays once.


def refunded(order_id):
    return sum(each["amount_usd"] for each in refunds.values() if each["order_id"] == order_id)


class Shop(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, result = self.route(body)
        content = json.dumps(result).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = answer

    def route(self, body):
        if not hmac.compare_digest(self.headers.get("Authorization", "").encode(), AUTHORIZATION):
            return 401, {"error": "The key is wrong."}
        # The key shows that Warmloop sent this, so the user that it names can be believed.
        orders = ORDERS.get(unquote(self.headers.get("Warmloop-User", "")), {})
        match self.command, self.path.split("/")[1:]:
            case "GET", ["orders"]:
                return 200, orders
            case "GET", ["orders", id] if id in orders:
                return 200, orders[id] | {"refunded_usd": refunded(id)}
            case "POST", ["orders", id, "refunds"] if id in orders:
                return self.refund(id, orders[id], json.loads(body)["amount_usd"])
        return 404, {"error": "This customer has no such order."}

    def refund(self, id, order, amount):
        if (key := self.headers["Idempotency-Key"]) not in refunds:
            left = sum(order["prices_usd"].values()) - refunded(id)
            if not 0 < amount <= left:
                return 422, {"error": f"Only ${left:.2f} of this order is left to refund."}
            refunds[key] = {"order_id": id, "amount_usd": amount, "status": "refunded"}
        return 201, refunds[key]


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8100), Shop)
    print(f"The shop is open at http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
