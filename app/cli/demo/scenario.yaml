# The demo's tenants and agents, and the simulator's scripted replies for each agent.

limits: {requests: 1000, input_tokens: 200000, output_tokens: 80000}

# Acme and Globex have equal demand, above the quota, so their weights determine their shares.
# Initech has low demand and rarely waits. Umbrella starts halfway through.
tenants:
  - {id: acme, weight: 3, users: 14, pause_seconds: 0.3, agents: [support, analyst]}
  - {id: globex, weight: 1, users: 14, pause_seconds: 0.3, agents: [support, analyst]}
  - {id: initech, weight: 1, users: 2, pause_seconds: 4, agents: [support, triage]}
  - {id: umbrella, weight: 2, users: 8, pause_seconds: 0.3, agents: [analyst], joins_at: 0.5}

# A step's tool returns `rows` lines of `row`. Each step's `say` must be unique.
agents:
  - id: support
    model: claude-sonnet-5-5
    prompt: You are the support agent of a bicycle shop. Look an order up before you speak of it.
    prompt_tokens: 4000
    questions:
      - Where is the wheel set that I ordered last week?
      - My parcel has not come yet. Can you find it?
      - Has my latest order left the warehouse?
    steps:
      - say: Let me look up your orders.
        tool: list_orders
        input: {status: any}
        row: "Order A-{n}: 2 items, paid, shipped from Leeds"
        rows: 30
      - say: The latest one has shipped. I will ask the carrier.
        tool: track_parcel
        input: {order: A-1}
        row: "Scan {n}: passed through the sorting centre"
        rows: 25
    answer: Your parcel left the depot this morning, and should reach you tomorrow before noon.

  - id: analyst
    model: claude-sonnet-5-5
    prompt: You answer questions about sales. Query the warehouse, and never guess a figure.
    prompt_tokens: 6000
    questions:
      - Why did revenue dip last week?
      - Which region fell behind this month, and why?
      - Did returns have anything to do with our weak week?
    steps:
      - say: I will start with the tables that there are.
        tool: list_tables
        input: {schema: sales}
        row: "sales.orders_{n}: day, region, product, amount"
        rows: 20
      - say: Now the revenue of each day.
        tool: query
        input: {sql: "SELECT day, sum(amount) FROM orders GROUP BY day"}
        row: "day {n}, north 18400, south 21150, west 9800"
        rows: 45
      - say: The west stands out. Let me check its returns.
        tool: query
        input: {sql: "SELECT day, count(*) FROM returns WHERE region = 'west' GROUP BY day"}
        row: "day {n}, 14 returns, mostly helmets"
        rows: 30
    answer: The dip is all in the west, where one batch of helmets came back. The rest is steady.

  - id: triage
    model: claude-haiku-5-5
    prompt: You sort incoming tickets into queues. Answer with the queue and one reason.
    prompt_tokens: 2000
    questions:
      - I was charged twice for the same order.
      - My invoice shows the wrong company name.
    answer: "Billing: the customer asks about a payment."
