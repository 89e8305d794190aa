#!/usr/bin/env python3
"""Stands in for a payment API: each refund becomes a line of the file $REFUNDS_LOG.

It then takes $REFUNDS_DELAY seconds to answer.
"""

import json
import os
import sys
import time

order_id, cents = json.load(sys.stdin)
key = os.environ["CORDON_IDEMPOTENCY_KEY"]
with open(os.environ.get("REFUNDS_LOG", os.devnull), "a", encoding="utf-8") as log:
    print(json.dumps({"order": order_id, "cents": cents, "key": key}), file=log)
time.sleep(float(os.environ.get("REFUNDS_DELAY", "0")))
print(json.dumps({"refundId": f"re_{key[:8]}"}))
