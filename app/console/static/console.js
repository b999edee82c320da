// The entry point of every page.

import "./forms.js";
import "./live.js";

document.querySelector("#theme")?.addEventListener("click", () => {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  // Stored in a cookie, so that the server renders the next page in this theme without a flash.
  document.cookie = `warmloop_theme=${root.dataset.theme}; path=/console; max-age=31536000; samesite=lax`;
});

document.addEventListener("click", async ({ target }) => {
  if (!target.matches("[data-copy]")) return;
  const text = target.previousElementSibling;
  getSelection().selectAllChildren(text); // The fallback over plain HTTP, which has no clipboard API.
  await navigator.clipboard?.writeText(text.textContent);
  target.textContent = navigator.clipboard ? "Copied" : "Now press Ctrl+C";
});

// On a narrow screen the menu is one scrollable row. Center the current item.
const currentItem = document.querySelector(".sidebar [aria-current]");
currentItem?.parentElement.scrollTo(currentItem.offsetLeft + (currentItem.offsetWidth - innerWidth) / 2, 0);
