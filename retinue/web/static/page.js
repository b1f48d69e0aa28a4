// Keeps the page up to date, and sends its forms. The server makes and escapes all HTML.
"use strict";

const PAUSE = 1500; // milliseconds between two updates
const token = new URLSearchParams(location.search).get("token");
const offline = document.getElementById("offline");
const notice = document.getElementById("notice");
let version = document.body.dataset.version;
let latestRequest = 0;

// Changes `old` in place until it equals `fresh`, so that the scroll position, the focus, typed
// text and what the reader has opened all stay.
function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.data = fresh.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || name === "aria-busy" || old.getAttribute(name) === value) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const unused = new Map();
  for (const child of old.childNodes) {
    if (!unused.has(keyOf(child))) unused.set(keyOf(child), []);
    unused.get(keyOf(child)).push(child);
  }
  const pairs = [...fresh.childNodes].map((child) => [unused.get(keyOf(child))?.shift(), child]);
  for (const children of unused.values()) children.forEach((child) => child.remove());
  let next = old.firstChild;
  for (const [kept, child] of pairs) {
    if (kept) update(kept, child);
    // Only white space is passed over: an element that is moved loses its focus and scrolling.
    while (kept && next && next !== kept && kept.nodeType === Node.ELEMENT_NODE && next.nodeType === Node.TEXT_NODE) {
      next = next.nextSibling;
    }
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? child, next);
  }
}

function keyOf(node) {
  return node.id || `${node.nodeName}.${node.classList?.[0] ?? ""}`;
}

async function refresh() {
  const request = ++latestRequest;
  let problem = "";
  try {
    const response = await fetch(location.href, { headers: { "If-None-Match": version } });
    const text = await response.text();
    if (request !== latestRequest) return;
    if (response.ok) show(new DOMParser().parseFromString(text, "text/html"));
    else if (response.status !== 304) problem = text;
  } catch {
    problem = "retinue ui does not answer. Start it again, and open the address that it prints.";
  }
  offline.hidden = !problem;
  if (offline.textContent !== problem) offline.textContent = problem;
}

function show(page) {
  const focused = document.activeElement;
  update(document.querySelector("main"), page.querySelector("main"));
  if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
  document.title = page.title;
  version = page.body.dataset.version;
}

async function keepRefreshing() {
  if (!document.hidden) await refresh();
  setTimeout(keepRefreshing, PAUSE);
}

function tell(text, tone) {
  notice.className = tone;
  notice.hidden = false;
  notice.firstElementChild.textContent = text;
}

async function submit(form, button) {
  if (form.ariaBusy || (button.dataset.confirm && !confirm(button.dataset.confirm))) return;
  const fields = Object.fromEntries(new FormData(form, button));
  form.ariaBusy = "true";
  tell("Sending…", "plain");
  try {
    const response = await fetch(`/act?token=${encodeURIComponent(token)}`, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(fields),
    });
    const text = await response.text();
    if (response.ok) {
      form.reset();
      form.closest(".actions details")?.removeAttribute("open");
    }
    await refresh();
    tell(text, response.ok ? "good" : "bad");
  } catch {
    tell("retinue ui did not answer. Look at the page before you send this again.", "bad");
  }
  form.ariaBusy = null;
}

document.addEventListener("submit", (event) => {
  event.preventDefault();
  submit(event.target, event.submitter);
});
notice.querySelector("button").addEventListener("click", () => (notice.hidden = true));
setTimeout(keepRefreshing, PAUSE);
