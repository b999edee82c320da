# Prometheus rules, for a job named "warmloop" that scrapes one API replica or several.
# Each replica tells of the whole deployment, hence `max` before any `sum`.
groups:
  - name: warmloop
    rules:
      - record: step:warmloop_input_tokens:rate10m
        expr: max by (job, model, kind, step) (rate(warmloop_tokens_total{job="warmloop", kind!="output"}[10m]))

      - record: code:warmloop_runs_finished:increase10m
        expr: max by (job, status, code) (increase(warmloop_runs_finished_total{job="warmloop"}[10m]))

      # Against the model's own last day, since the usual share depends on the work.
      - alert: WarmloopCacheCollapsed
        expr: |
          sum by (job, model) (step:warmloop_input_tokens:rate10m{job="warmloop", kind="cache_read"})
            / (sum by (job, model) (step:warmloop_input_tokens:rate10m{job="warmloop"}) > 100)
          < 0.5
            * sum by (job, model) (sum_over_time(step:warmloop_input_tokens:rate10m{job="warmloop", kind="cache_read"}[1d]))
            / sum by (job, model) (sum_over_time(step:warmloop_input_tokens:rate10m{job="warmloop"}[1d]))
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} reads less than half its usual share of input from the cache."
          description: GET /v1/usage/cache names the agents and the causes.

      # For a cache that never worked. From a run's third step on, most input has been sent before.
      - alert: WarmloopCacheUnused
        expr: |
          sum by (job, model) (step:warmloop_input_tokens:rate10m{job="warmloop", kind!="cache_read", step!~"1|2|none"})
            / (sum by (job, model) (step:warmloop_input_tokens:rate10m{job="warmloop", step!~"1|2|none"}) > 100)
          > 0.7
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The later steps of runs on {{ $labels.model }} miss the cache."
          description: GET /v1/usage/cache names the agents and the causes.

      - alert: WarmloopSpendCapReached
        expr: max by (job, account) (warmloop_account_set_aside{job="warmloop", reason="spend_limit"}) == 1
        labels: {severity: critical}
        annotations:
          summary: "The account {{ $labels.account }} has reached its spend limit at the provider."
          description: "Raise the limit there, then POST /v1/admin/accounts/{{ $labels.account }}/resume."

      - alert: WarmloopAccountSetAside
        expr: max by (job, account, reason) (warmloop_account_set_aside{job="warmloop", reason!="spend_limit"}) == 1
        labels: {severity: critical}
        annotations:
          summary: "The account {{ $labels.account }} is not being used: {{ $labels.reason }}."
          description: "GET /v1/admin/accounts/{{ $labels.account }} has the provider's message. The account is probed until it works again."

      # A tenant that has spent its budget is no fault of the service.
      - alert: WarmloopRunsFailing
        expr: |
          (sum by (job) (code:warmloop_runs_finished:increase10m{job="warmloop", status="failed", code!="budget_exceeded"}) >= 5)
            / sum by (job) (code:warmloop_runs_finished:increase10m{job="warmloop"})
          > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: More than a tenth of runs fail.
          description: GET /v1/runs?status=failed has their errors.

      - alert: WarmloopQuotaShort
        expr: max by (job, pool) (warmloop_queued_calls{job="warmloop"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Calls have queued for {{ $labels.pool }} for half an hour."
          description: Add quota or an account. More workers will not help.

      - alert: WarmloopWorkersFull
        expr: |
          max by (job) (warmloop_slots_in_use{job="warmloop"})
            / max by (job) (warmloop_slots{job="warmloop"})
          > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than nine tenths of the workers' slots are in use.
          description: Add workers.

      - alert: WarmloopNoWorkers
        expr: max by (job) (warmloop_workers{job="warmloop"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker is running.
          description: Runs are accepted, but none starts.

      - alert: WarmloopDown
        expr: absent(warmloop_workers{job="warmloop"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No API process gives its metrics.
          description: Check the API, both stores, and the key that Prometheus sends.
