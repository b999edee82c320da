import { submitForm } from "./forms.js";
import { fetchPage } from "./live.js";
import { streamTurn } from "./turn.js";

const AUTOSCROLL_THRESHOLD_PIXELS = 80;

const setup = document.querySelector("#setup");
const turns = document.querySelector("#turns");
const composer = document.querySelector("#composer");
const message = composer.elements.input;

// A session's runs are serialized, so one stream at a time is enough. Browsers allow only six.
let streams = Promise.resolve();
const enqueueTurn = (turn) => (streams = streams.then(() => streamTurn(turn)));
turns.querySelectorAll(".turn").forEach(enqueueTurn);

// Each tenant has its own agents. Listing them is audited, so they are loaded on demand.
let listedTenant = new URLSearchParams(location.search).get("tenant");

async function listAgents() {
  const tenant = setup.elements.tenant?.value;
  if (!tenant || tenant === listedTenant) return;
  listedTenant = tenant;
  const query = new URLSearchParams(new FormData(setup));
  if (setup.elements.agent.matches("select")) query.delete("agent"); // It may be another tenant's.
  const page = await fetchPage(`?${query}`);
  if (tenant !== listedTenant) return;
  if (page) replaceAgentField(page.querySelector("#agent"));
  else listedTenant = null;
}

function replaceAgentField(agents) {
  const oldField = setup.elements.agent;
  const newSelect = agents.querySelector("select");
  if (oldField.matches("select") && newSelect) {
    // Update in place, since the dropdown may be open.
    if ([...newSelect.options].some(({ value }) => value === oldField.value)) newSelect.value = oldField.value;
    const selectedValue = newSelect.value;
    oldField.replaceChildren(...newSelect.options);
    oldField.value = selectedValue;
  } else {
    const hadFocus = document.activeElement === oldField;
    document.querySelector("#agent").replaceWith(agents);
    if (hadFocus) setup.elements.agent.focus();
  }
}

setup.addEventListener("change", ({ target }) => {
  if (target.name === "tenant") listAgents();
});
setup.addEventListener("focusin", ({ target }) => {
  if (target.name === "agent") listAgents();
});

setup.addEventListener("submit", (event) => {
  event.preventDefault();
  message.focus();
});

composer.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (!setup.reportValidity()) return;
  const setupFields = [...setup.querySelectorAll("[name]")].map(({ name, value }) => [name, value]);
  const timezone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const sentText = message.value;
  const result = await submitForm(composer, [...new FormData(composer), ...setupFields, ["timezone", timezone]]);
  if (!result) return;

  message.value = message.value.replace(sentText, ""); // Keep text typed during the request.
  setup.querySelector("fieldset").disabled = true;
  history.replaceState(null, "", result.headers.get("Content-Location"));
  document.querySelector("#new-chat").search = new URLSearchParams(setupFields);
  turns.insertAdjacentHTML("beforeend", result.html);
  scrollTo(0, document.body.scrollHeight);
  enqueueTurn(turns.lastElementChild);
});

message.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  composer.requestSubmit();
});

// Scroll to the newest text, unless the user has scrolled up.
let height = 0;
new ResizeObserver(() => {
  if (scrollY + innerHeight >= height - AUTOSCROLL_THRESHOLD_PIXELS) scrollTo(0, document.body.scrollHeight);
  height = document.body.scrollHeight;
}).observe(turns);
