// Keeps the page fresh, and sends its forms without leaving it. Everything works without this too.
"use strict";

const REFRESH_EVERY = 3000;
const PATIENCE = 15000;
const NOTICE_FOR = 6000;
const [main, live, offline, notice] = ["main", "live", "offline", "notice"].map((id) =>
  document.getElementById(id),
);
let latestRefresh = 0;
let noticeTimer;

// Changes `old` in place, so that focus, typing and open tracebacks survive.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }

  const keyOf = (node) => `${node.nodeName}#${node.id ?? ""}`;
  const spare = Map.groupBy(old.childNodes, keyOf);
  const pairs = [...fresh.childNodes].map((child) => [spare.get(keyOf(child))?.shift(), child]);
  for (const unused of [...spare.values()].flat()) unused.remove();
  pairs.forEach(([kept, child], index) => {
    const node = kept ?? child;
    if (kept) patch(kept, child);
    if (old.childNodes[index] !== node) old.insertBefore(node, old.childNodes[index] ?? null);
  });
}

async function refresh() {
  const turn = ++latestRefresh;
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE) });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    if (turn !== latestRefresh) return;
    // A login page or a proxy's error is not ours to show.
    offline.hidden = fresh.getElementById("offline") !== null;
    if (!offline.hidden) return;
    const focused = document.activeElement;
    patch(main, fresh.getElementById("main"));
    if (focused !== document.activeElement) focused.focus({ preventScroll: true });
    document.title = fresh.title;
  } catch {
    offline.hidden = false;
  }
}

async function keepFresh() {
  const isSelecting = !getSelection().isCollapsed;
  if (live.ariaPressed === "true" && !document.hidden && !isSelecting) await refresh();
  setTimeout(keepFresh, REFRESH_EVERY);
}

function tell(text, wentWell) {
  notice.textContent = text;
  notice.className = wentWell ? "" : "failed";
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => notice.replaceChildren(), NOTICE_FOR);
}

// Returns false if the person thinks better of it.
function ask(form, body) {
  const question = body.get("question");
  body.delete("question");
  if (!question) return true;
  if (/(remove|resume_all)$/.test(form.action)) return confirm(question);
  const days = [body.get("start"), body.get("last")].filter(Boolean).join(" to ");
  const reason = prompt(`${question} ${days}\n\nReason, if you like:`, "");
  body.set("reason", reason);
  return reason !== null;
}

async function send(form) {
  const body = new URLSearchParams(new FormData(form));
  if (!ask(form, body)) return;
  try {
    const headers = { accept: "text/plain" };
    const response = await fetch(form.action, { method: "POST", body, headers, redirect: "error" });
    tell(await response.text(), response.ok);
    if (response.ok && /(remove|rerun)$/.test(form.action)) {
      return location.assign(response.headers.get("x-next-page"));
    }
  } catch {
    tell("The dashboard did not answer.", false);
  }
  await refresh();
}

const sending = new Set();
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  if (sending.has(form)) return;
  sending.add(form);
  send(form).finally(() => sending.delete(form));
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target === search) return;
  event.preventDefault();
  search.focus();
});

live.hidden = false;
live.addEventListener("click", () => {
  live.ariaPressed = String(live.ariaPressed !== "true");
});

// A cookie stands in for the token by now, so that need not be bookmarked or shared.
const address = new URL(location.href);
if (document.body.hasAttribute("data-forget-token")) {
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
  localStorage.setItem("zenzip-folder", new URL(".", address).pathname.slice(0, -1));
}

setTimeout(keepFresh, REFRESH_EVERY);
