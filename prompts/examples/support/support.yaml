description: Looks orders up and refunds them. A supervisor reviews refunds above $100.
prompt: support
models: [claude-sonnet-5-5]
max_steps: 20
tools:
  # Each request names the run's user in the header Warmloop-User, which the model cannot set.
  - type: http
    name: list_orders
    description: List the customer's orders, each with its number, status and items.
    input_schema: {type: object, properties: {}}
    method: GET
    url: http://127.0.0.1:8100/orders
    headers: &shop
      Authorization: Bearer {secret.shop_key}
    effect: read

  - type: http
    name: get_order
    description: Read one order, with where it is, its prices and what has been paid back.
    input_schema:
      type: object
      properties:
        order_id: &order_id
          type: string
          description: The order number.
          examples: ["1042"]
      required: [order_id]
    method: GET
    url: http://127.0.0.1:8100/orders/{order_id}
    headers: *shop
    effect: read

  - type: http
    name: refund
    description: Refund all or part of an order to the card that paid. It cannot be undone.
    input_schema:
      type: object
      properties:
        order_id: *order_id
        amount_usd: {type: number, exclusiveMinimum: 0, examples: [240]}
        reason:
          type: string
          description: For the supervisor. The item, what happened, and the policy that applies.
          examples: [The rear wheel arrived bent. Damaged items are refunded in full.]
      required: [order_id, amount_usd, reason]
      additionalProperties: false
    url: http://127.0.0.1:8100/orders/{order_id}/refunds
    headers: *shop
    effect: idempotent # The shop honours Idempotency-Key, so a repeat after a crash is safe.
    approval:
      when: input.amount_usd > 100
      expires_after_seconds: 259200 # Three days, to last over a weekend.
