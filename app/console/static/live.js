// Refreshes the element with `data-live="SECONDS"` at that interval, while it has the attribute.

/** Fetch and parse a console page. Return null if the request fails. */
export async function fetchPage(url) {
  try {
    const response = await fetch(url, { redirect: "manual" });
    if (response.ok) return new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    // The caller keeps its current content.
  }
  return null;
}

function isInUse(region) {
  const selection = getSelection();
  const hasSelection = !selection.isCollapsed && region.contains(selection.anchorNode);
  return hasSelection || region.querySelector(":focus-visible, :active");
}

/** Replace only the nodes that differ, to preserve meter transitions and scroll positions. */
function patchNode(oldNode, newNode) {
  if (oldNode.isEqualNode(newNode)) return;
  if (!oldNode.attributes || oldNode.nodeName !== newNode.nodeName || oldNode.childNodes.length !== newNode.childNodes.length) {
    oldNode.replaceWith(newNode);
    return;
  }
  for (const { name } of [...oldNode.attributes]) if (!newNode.hasAttribute(name)) oldNode.removeAttribute(name);
  for (const { name, value } of newNode.attributes) oldNode.setAttribute(name, value);
  const children = [...oldNode.childNodes];
  [...newNode.childNodes].forEach((child, index) => patchNode(children[index], child));
}

async function refreshRegion() {
  const region = document.querySelector("[data-live]");
  if (!document.hidden && !isInUse(region)) {
    const newNode = (await fetchPage(location.href))?.getElementById(region.id);
    if (newNode) patchNode(region, newNode);
    else region.classList.add("stale");
  }
  scheduleRefresh();
}

function scheduleRefresh() {
  const region = document.querySelector("[data-live]");
  if (region) setTimeout(refreshRegion, region.dataset.live * 1000);
}

scheduleRefresh();
