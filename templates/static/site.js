// Every page works without this. It asks before what cannot be undone, and keeps figures fresh.
"use strict";

const REFRESH_EVERY = 5000;

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

function isInUse(part) {
  const selection = getSelection();
  return part.matches(":focus-within") || part.querySelector("details[open]") ||
    (!selection.isCollapsed && part.contains(selection.anchorNode));
}

function replaceKeepingScroll(part, fresh) {
  const offsets = [...part.querySelectorAll(".scrolls")].map((table) => table.scrollLeft);
  part.replaceWith(fresh);
  fresh.querySelectorAll(".scrolls").forEach((table, n) => table.scrollTo(offsets[n] ?? 0, 0));
}

async function refresh() {
  const response = await fetch(document.baseURI + document.body.dataset.here);
  if (!response.ok || response.redirected) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (fresh && !isInUse(part)) replaceKeepingScroll(part, fresh);
  }
}

async function keepFresh() {
  if (!document.hidden) {
    const hasFailed = await refresh().then(() => false, () => true);
    document.getElementById("stale").hidden = !hasFailed;
  }
  setTimeout(keepFresh, REFRESH_EVERY);
}

if (document.querySelector("[data-live]")) setTimeout(keepFresh, REFRESH_EVERY);
for (const current of document.querySelectorAll(":is(.side, .tabs) [aria-current]")) {
  current.parentElement.scrollLeft = current.offsetLeft - innerWidth / 3;
}
