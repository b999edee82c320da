// Submits forms with fetch, so that a failed form keeps its input. The server responds with an HTML
// fragment for the form's <output>. A form can have these attributes:
//
//   data-native  The browser or another module submits it.
//   data-reload  On success, the page is reloaded. A `Location` response header also loads a page.
//   data-once    On success, its buttons are removed.
//   data-guard   Leaving the page with unsaved edits in it requires confirmation.

import { fetchPage } from "./live.js";

const TOAST_MS = 6000;

/** Submit `form` and return the response. On failure, show the error in the form and return null. */
export async function submitForm(form, fields) {
  if (form.ariaBusy) return null;
  form.ariaBusy = "true";
  const output = form.querySelector("output");
  try {
    const url = form.getAttribute("action"); // A field named "action" hides the property.
    const response = await fetch(url, { method: "POST", body: new URLSearchParams(fields) });
    const html = await response.text();
    if (response.ok) {
      output.replaceChildren();
      return { html, headers: response.headers };
    }
    // Without this header the response is a proxy's error page, whose HTML is untrusted.
    if (response.headers.has("warmloop-version")) showHtml(output, html);
    else showError(output, `A proxy answered ${response.status}. Try again shortly.`);
  } catch {
    showError(output, "The server could not be reached. Try again shortly.");
  } finally {
    form.ariaBusy = null;
  }
  return null;
}

function showHtml(output, html) {
  output.innerHTML = html;
  output.scrollIntoView({ block: "nearest" });
}

function showError(output, text) {
  showHtml(output, '<p class="notice bad" role="alert"></p>');
  output.firstChild.textContent = text;
}

function hasUnsavedEdits() {
  const editor = document.querySelector("[data-guard] textarea");
  return editor && editor.value !== editor.defaultValue;
}

async function replacePage(url) {
  const page = await fetchPage(url);
  if (!page) return;
  history.replaceState(null, "", url);
  document.title = page.title;
  document.querySelector("main").replaceWith(page.querySelector("main"));
  document.querySelector("main").focus({ preventScroll: true });
}

/** Show a success message as a toast. Warnings and new keys stay at the top of the page. */
function showSuccess(html) {
  const notification = document.createElement("div");
  notification.innerHTML = html;
  if (notification.querySelector(".warn, [data-stay]")) {
    Object.assign(notification, { className: "stack news", tabIndex: -1 });
    document.querySelector(".heading").after(notification);
    notification.focus();
  } else {
    document.querySelector("#toast").replaceChildren(notification);
    setTimeout(() => notification.remove(), TOAST_MS);
  }
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.matches("[method=post]:not([data-native])")) return;
  event.preventDefault();
  if (hasUnsavedEdits() && !form.matches("[data-guard]") && !confirm("Discard your unsaved edits?")) return;
  const result = await submitForm(form, new FormData(form, event.submitter));
  if (!result) return;
  const nextUrl = result.headers.get("Location") ?? (form.matches("[data-reload]") ? location.href : null);
  if (nextUrl) {
    form.closest("dialog")?.close();
    await replacePage(nextUrl);
    showSuccess(result.html);
  } else {
    if (form.matches("[data-once]")) form.querySelector("button").parentElement.remove();
    showHtml(form.querySelector("output"), result.html);
  }
});

document.addEventListener("input", async ({ target }) => {
  if (!target.matches("input[data-suggest]")) return;
  const q = target.value;
  const response = await fetch(`${target.dataset.suggest}?${new URLSearchParams({ q })}`, { redirect: "manual" });
  const ids = response.ok ? await response.json() : [];
  if (q === target.value) target.list.replaceChildren(...ids.map((id) => new Option("", id)));
});

addEventListener("beforeunload", (event) => {
  if (hasUnsavedEdits()) event.preventDefault();
});
