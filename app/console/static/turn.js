// Renders a run from its public event stream. Model, tool and user content is set as text, never HTML.

const TERMINAL_EVENTS = ["run.completed", "run.failed", "run.cancelled"];
const RETRY_MS = 3000;
// Bidirectional controls and invisible characters.
const HIDDEN_CHARACTERS = /[\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}]/gu;

const serverData = document.querySelector("#pieces").dataset;
const stalls = JSON.parse(serverData.stalls);
// Estimates use the server's clock, which may differ from the browser's.
const clockSkewMs = Date.parse(serverData.now) - Date.now();

const formatNumber = (value) => value.toLocaleString("en");
const formatUsd = (amount) => `$${amount.toFixed(amount < 1 ? 4 : 2)}`;
const formatDuration = (ms) => (ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`);
const formatPercent = (fraction) => `${Math.min(Math.round(fraction * 100), fraction < 1 ? 99 : 100)}%`;
const escapeUnicode = (text) => text.replace(/./g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);
const formatJson = (value) => JSON.stringify(value, null, 2).replace(HIDDEN_CHARACTERS, escapeUnicode);

/** A JSON reviver that preserves large integers, so that an approver sees the exact input. */
const preserveLargeIntegers = (_, value, { source } = {}) =>
  source && Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(source) : value;

function cloneTemplate(id, texts = {}) {
  const element = document.getElementById(id).content.firstElementChild.cloneNode(true);
  for (const slot of [element, ...element.querySelectorAll("[data-slot]")]) {
    if (slot.dataset.slot in texts) slot.textContent = texts[slot.dataset.slot];
  }
  return element;
}

class Stall {
  element = cloneTemplate("stall");
  #startedAt = Date.now();
  #timer = setInterval(() => this.#updateCountdown(), 200);
  #endsAt;

  setEstimate({ reason, bucket, resume_at }) {
    this.cause = stalls[reason]?.[bucket ?? ""] ?? reason;
    this.#endsAt = Date.parse(resume_at) - clockSkewMs;
    this.element.querySelector("[data-slot=cause]").textContent = this.cause;
    this.#updateCountdown();
  }

  #updateCountdown() {
    const remainingSeconds = Math.ceil((this.#endsAt - Date.now()) / 1000);
    const minutes = Math.floor(remainingSeconds / 60);
    const countdown = remainingSeconds < 60 ? `${remainingSeconds} s` : `${minutes} min ${remainingSeconds % 60} s`;
    const progress = (Date.now() - this.#startedAt) / (this.#endsAt - this.#startedAt);
    this.element.querySelector("[role=timer]").textContent = remainingSeconds > 0 ? `about ${countdown} left` : "any moment now";
    this.element.querySelector("progress").value = remainingSeconds > 0 ? progress : 1;
  }

  end(...replacement) {
    clearInterval(this.#timer);
    this.element.replaceWith(...replacement);
  }
}

class Turn {
  #article;
  #body;
  #steps = new Map();
  #tools = new Map(); // By tool_use_id, and by the id of a sub-agent's run.
  #stall = null;

  constructor(article) {
    this.#article = article;
    this.#body = article.querySelector(".steps");
  }

  handlers = {
    "run.created": () => this.#body.replaceChildren(),
    "run.started": () => this.setStatus("Running"),
    "step.started": () => this.setStatus("Running"),
    "text.delta": ({ step, text }) => this.#getOrAddStep(step).querySelector(".text").append(text),
    "step.discarded": ({ step }) => {
      this.#steps.get(step)?.replaceWith(cloneTemplate("aside", { text: "An unfinished reply was discarded." }));
      this.#steps.delete(step);
    },
    "step.completed": ({ step, model, usage, cost_usd }) => {
      const receipt = cloneTemplate("receipt", {
        step: `Step ${step} · ${model}`,
        read: formatNumber(usage.cache_read_tokens),
        written: formatNumber(usage.cache_write_tokens),
        fresh: formatNumber(usage.input_tokens),
        output: formatNumber(usage.output_tokens),
        cost: formatUsd(cost_usd),
      });
      this.#getOrAddStep(step).append(receipt);
    },
    "tool.called": ({ step, name, tool_use_id, input }) => {
      this.#tools.set(tool_use_id, cloneTemplate("tool", { name, input: formatJson(input) }));
      this.#getOrAddStep(step).querySelector(".tools").append(this.#tools.get(tool_use_id));
    },
    "tool.completed": ({ tool_use_id, is_error, output, output_truncated }) => {
      const tool = this.#tools.get(tool_use_id);
      const title = `${is_error ? "Error" : "Result"}${output_truncated ? ", its beginning" : ""}`;
      tool.querySelector("details").append(cloneTemplate("result", { title, output }));
      this.#completeTool(tool, is_error ? "error" : "done", is_error ? "bad" : "good");
    },
    "approval.requested": (data) => {
      const form = this.#addRequest(data, "approval", { name: data.name, input: formatJson(data.input) });
      form.action = `/console/approvals/${data.approval_id}`;
    },
    "tool.requested": (data) => {
      const form = this.#addRequest(data, "client-tool", { name: data.name, input: formatJson(data.input) });
      form.action = `${this.#article.dataset.run}/tool-results`;
      form.elements.tool_use_id.value = data.tool_use_id;
    },
    "connection.required": (data) => {
      this.#addRequest(data, "connection", { provider: data.provider }).querySelector("a").href = data.url;
    },
    "agent.started": ({ tool_use_id, child_run_id }) => {
      const tool = this.#tools.get(tool_use_id);
      const link = cloneTemplate("sub-agent");
      link.querySelector("a").href = `/console/runs/${child_run_id}`;
      tool.querySelector("details").append(link);
      this.#tools.set(child_run_id, tool);
    },
    "agent.waiting": (data) => this.handlers[data.event](data),
    "run.stalled": (data) => {
      this.setStatus("Stalled");
      this.#stall ??= new Stall();
      this.#stall.setEstimate(data);
      this.#body.append(this.#stall.element);
    },
    "run.resumed": ({ waited_ms }) => {
      this.setStatus("Running");
      this.#stall?.end(cloneTemplate("aside", { text: `Waited ${formatDuration(waited_ms)} for ${this.#stall.cause}.` }));
      this.#stall = null;
    },
    "route.moved": ({ model }) => this.#appendTemplate("aside", { text: `Moved to another route, on ${model}.` }),
    "history.repaired": () => this.#appendTemplate("aside", { text: "The provider rejected the history. Repairing it." }),
    "compaction.started": () => this.#appendTemplate("aside", { text: "Summarising the history." }),
    "run.completed": (data) => this.#finish(data.stop_reason === "max_tokens" ? "Cut short at max_tokens" : "Completed", data),
    "run.failed": (data) => this.#finish("Failed", data),
    "run.cancelled": (data) => this.#finish("Cancelled", data),
  };

  setStatus(state) {
    this.#article.querySelector(".state").textContent = state;
  }

  #appendTemplate(id, texts) {
    return this.#body.appendChild(cloneTemplate(id, texts));
  }

  /** A step is added with its first content, so that it follows any stall between its attempts. */
  #getOrAddStep(step) {
    if (!this.#steps.has(step)) this.#steps.set(step, this.#appendTemplate("step"));
    return this.#steps.get(step);
  }

  #addRequest({ tool_use_id, child_run_id }, id, texts) {
    this.setStatus("Waiting for an answer");
    const tool = this.#tools.get(child_run_id ?? tool_use_id);
    if (tool) this.#setToolBadge(tool, "waiting", "warn");
    return (tool ?? this.#body).appendChild(cloneTemplate(id, texts));
  }

  #setToolBadge(tool, text, tone) {
    Object.assign(tool.querySelector(".badge"), { textContent: text, className: `badge ${tone}` });
  }

  #completeTool(tool, text, tone) {
    this.#setToolBadge(tool, text, tone);
    tool.querySelectorAll(".request").forEach((request) => request.remove());
  }

  #finish(state, { usage, cost_usd, error }) {
    this.#stall?.end();
    for (const tool of this.#tools.values()) {
      if (tool.querySelector(".busy, .warn")) this.#completeTool(tool, "not finished", "");
    }
    this.#article.querySelectorAll(".request, .stop").forEach((control) => control.remove());
    if (error) this.#appendTemplate("failure", { text: `${error.message} (${error.code})` });
    this.setStatus(`${state} · ${formatUsd(cost_usd)} · ${formatPercent(usage.cached_share)} of input read from the cache`);
    this.#article.toggleAttribute("data-finished", true);
  }
}

/** Render a turn from its first event. Resolves at its terminal event. */
export function streamTurn(article) {
  const turn = new Turn(article);
  return new Promise((resolve) => {
    let after = "";
    const connect = () => {
      const source = new EventSource(`${article.dataset.run}/events?${new URLSearchParams({ after })}`);
      for (const [name, handle] of Object.entries(turn.handlers)) {
        source.addEventListener(name, ({ data, lastEventId }) => {
          after = lastEventId;
          if (TERMINAL_EVENTS.includes(name)) {
            source.close();
            resolve();
          }
          handle(JSON.parse(data, preserveLargeIntegers));
        });
      }
      // An EventSource reconnects after a network error, but not after an HTTP error status.
      source.addEventListener("error", () => {
        if (source.readyState !== EventSource.CLOSED) return;
        if (article.matches("[data-finished]")) return resolve(); // Its events have expired.
        turn.setStatus("The stream was refused. Trying again; if this lasts, reload the page.");
        setTimeout(connect, RETRY_MS);
      });
    };
    connect();
  });
}
