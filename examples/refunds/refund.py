#!/usr/bin/env python3
"""Stands in for a payment API: each refund becomes a line of the file $REFUNDS_LOG."""

import json
import os
import sys

order_id, cents = json.load(sys.stdin)
key = os.environ["CORDON_IDEMPOTENCY_KEY"]
with open(os.environ.get("REFUNDS_LOG", os.devnull), "a", encoding="utf-8") as log:
    print(json.dumps({"order": order_id, "cents": cents, "key": key}), file=log)
print(json.dumps({"refundId": f"re_{key[:8]}"}))
