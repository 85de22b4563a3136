// Fetches the server's pages and sends its forms. Every request carries the session's key, which lives in
// localStorage: unlike a cookie, that is not shared with the other ports of this host. See guard.py.
import { setUpEditor } from "./editor.js";
import { rememberDestination, takeDestination } from "./forms.js";
import { morph, settle } from "./morph.js";
import { leaveFor, providersAnswer } from "./oidc.js";
import { addressOf, isReading, rememberPlace, restorePlace } from "./place.js";

const PULSE_MS = 1000;
const MAX_PULSE_MS = 3000;
const STALE_MS = 15000; // Ages such as "5 min ago" move on without news.
const one = (selector, root = document) => root.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const here = () => location.pathname + location.search;

let pageRequests = new AbortController(); // Ends the requests of a page that is left.
let shown = { url: "", seq: "", at: 0 };
let editor = null;
const running = new Map(); // For each place that a result goes to, the request that fills it.

function request(url, options = {}) {
  const headers = {
    "X-Callgate-Key": localStorage.getItem("key") ?? "none",
    "X-Callgate-Zone": Intl.DateTimeFormat().resolvedOptions().timeZone,
  };
  return fetch(url, { signal: pageRequests.signal, ...options, headers, mode: "same-origin" });
}

function parse(html) {
  const page = new DOMParser().parseFromString(html, "text/html");
  for (const time of all("time", page)) localise(time);
  return page;
}

function localise(element) {
  const date = new Date(element.dateTime);
  const clock = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  const day = { month: "short", day: "numeric" };
  const isToday = date.toDateString() === new Date().toDateString();
  const full = { ...day, year: "numeric", ...clock, second: "2-digit" };
  const short = isToday ? { ...clock, second: "2-digit" } : { ...day, ...clock };
  const options = { clock, day, full, short }[element.dataset.style];
  element.title = date.toLocaleString(undefined, { ...full, timeZoneName: "short" });
  if (options) element.textContent = date.toLocaleString(undefined, options);
}

// `place` is where the reader was when they left this page: see place.js.
async function show(url, { history: how = "push", keepFocus = false, place = null } = {}) {
  if (how === "push") rememberPlace(shown.seq);
  pageRequests.abort();
  pageRequests = new AbortController();
  let page;
  try {
    page = parse(await (await request(addressOf(url, place))).text());
    if (!one("main", page)) return notify("That page could not be loaded. The console's output may say why.");
  } catch (error) {
    return unreachable(error);
  }
  if (how !== "keep") history[how === "push" && url !== here() ? "pushState" : "replaceState"](place, "", url);
  const [focused, isFirst] = [document.activeElement?.id, !shown.url];
  shown = { url, seq: page.body.dataset.seq, at: Date.now() };
  one("#page").replaceWith(one("#page", page));
  document.title = page.title;
  editor = setUpEditor(submit);
  if (one("#sign-in")) rememberDestination(url);
  if (keepFocus) return document.getElementById(focused)?.focus();
  if (place) return restorePlace(place);
  if (!isFirst) scrollTo(0, 0);
  one(".row[aria-current]")?.scrollIntoView({ block: "center" });
  (one("[autofocus]") ?? (isFirst ? null : one("main")))?.focus({ preventScroll: true });
}

// Brings the parts marked data-live up to date, and leaves the rest as the user has it.
async function refresh() {
  const asked = shown;
  const response = await request(asked.url);
  const page = parse(await response.text());
  if (!response.ok || shown !== asked) return; // Something newer has been shown meanwhile.
  shown = { ...shown, seq: page.body.dataset.seq, at: Date.now() };
  for (const part of all("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (fresh) morph(part, fresh);
  }
  one("#newer")?.toggleAttribute("hidden", true);
}

async function pulse() {
  const began = Date.now();
  try {
    if (!one("#waiting")) return;
    const response = await request("/pulse");
    one("#offline").hidden = response.ok;
    if (response.status === 401) return await signedOut();
    if (!response.ok) return;
    const { seq, waiting, alarms } = await response.json();
    showAlarms(alarms);
    one("#waiting").textContent = waiting || "";
    document.title = (waiting ? `(${waiting}) ` : "") + document.title.replace(/^\(\d+\) /, "");
    const isStale = String(seq) !== shown.seq || Date.now() - shown.at > STALE_MS;
    const isWatched = one("[data-live]") && !document.hidden && !one("#live[aria-pressed=false]");
    if (isStale && isWatched && !isReading()) await refresh();
    else if (isWatched && isReading() && String(seq) !== shown.seq) await offerNewer();
  } catch (error) {
    unreachable(error);
  } finally {
    // A page that is slow to make is asked for less often.
    setTimeout(pulse, Math.min(MAX_PULSE_MS, Math.max(PULSE_MS, 10 * (Date.now() - began))));
  }
}

// The list stands still under its reader, who is told if it has a new first row.
async function offerNewer() {
  const button = one("#newer");
  if (!button.hidden) return;
  const newest = one("#entries a.row", parse(await (await request(shown.url)).text()));
  button.hidden = !newest || newest.id === one("#entries a.row")?.id;
}

// A link cannot carry the session's key, so the file is fetched and then handed to the browser.
async function download(link) {
  notify("Exporting…");
  try {
    const response = await request(link.getAttribute("href"), { signal: null });
    if (!response.ok) throw new Error(response.statusText);
    const [, name] = response.headers.get("Content-Disposition").match(/filename="(.*)"/);
    const href = URL.createObjectURL(await response.blob());
    Object.assign(document.createElement("a"), { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
    notify(`Exported ${name}.`);
  } catch {
    notify("The export failed, and nothing was saved. Try again.");
  }
}

function showAlarms(texts) {
  const fresh = one("#alarms").cloneNode();
  fresh.hidden = !texts.length;
  fresh.append(...texts.map(alertOf));
  morph(one("#alarms"), fresh);
}

function alertOf(text) {
  return Object.assign(document.createElement("p"), { className: "note bad", role: "alert", textContent: text });
}

async function signedOut() {
  one("#offline").hidden = true;
  if (editor?.isChanged()) notify("Your session has ended. Sign in from another tab to keep these edits.");
  else await show(here(), { history: "keep" });
}

function unreachable(error) {
  if (error.name !== "AbortError") one("#offline").hidden = false;
}

let noticeTimer;
function notify(text) {
  one("#notice").textContent = text;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (one("#notice").textContent = ""), 6000);
}

// A form is answered by lines of JSON, each an `Outcome` of context.py.
async function* outcomes(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", piece; !(piece = await reader.read()).done; ) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

async function submit(form, button) {
  const body = new URLSearchParams(new FormData(form, button));
  const action = button?.getAttribute("formaction") ?? form.getAttribute("action");
  if (form.method === "get") {
    const query = new URLSearchParams([...body].filter(([, value]) => value)).toString();
    return show(query ? `${action}?${query}` : action, { keepFocus: true });
  }
  if (button?.ariaBusy || (button?.dataset.confirm && !confirm(button.dataset.confirm))) return;
  const target = document.getElementById(button?.dataset.target) ?? one(".result", form);
  const own = new AbortController();
  running.get(target)?.abort();
  running.set(target, own);
  if (button && !button.hidden) button.ariaBusy = "true";
  try {
    const signal = AbortSignal.any([own.signal, pageRequests.signal]);
    const response = await request(action, { method: "POST", body, signal });
    const entry = form.closest("[data-queue] > *");
    if (entry && response.ok) settle(entry);
    for await (const outcome of outcomes(response)) await apply(outcome, target);
    if (!response.ok && button?.hasAttribute("data-refresh")) await refresh(); // Shows what got in the way.
  } catch (error) {
    if (error.name !== "AbortError") await apply({ error: "The console did not answer. Try again." }, target);
  } finally {
    if (running.get(target) === own) running.delete(target);
    button?.removeAttribute("aria-busy");
  }
}

async function apply({ html, error, key, oidc, notice, go, refresh: isStale }, target) {
  if (oidc) return leaveFor(oidc);
  if (error && !target) return notify(error);
  const content = parse(html ?? "").body;
  if (error) content.append(alertOf(error));
  if (target) {
    const fresh = target.cloneNode();
    fresh.append(...content.childNodes);
    morph(target, fresh);
  }
  editor?.update();
  if (key === "") localStorage.removeItem("key");
  if (key) localStorage.setItem("key", key);
  if (go !== undefined) await show(go || here().replace(/^\/login$/, "/"));
  if (isStale) await refresh();
  if (notice) notify(notice);
}

const mayLeave = () => !editor?.isChanged() || confirm("Leave, and lose your edits to the policy?");

const ACTIONS = {
  theme() {
    const isDark = getComputedStyle(document.documentElement).getPropertyValue("--scheme") === "dark";
    localStorage.setItem("theme", (document.documentElement.dataset.theme = isDark ? "light" : "dark"));
  },
  live(button) {
    button.ariaPressed = String(button.ariaPressed === "false");
    rememberPlace(shown.seq);
  },
  newest() {
    getSelection().removeAllRanges();
    scrollTo(0, 0);
    refresh().catch(unreachable);
  },
  skip: () => one("main").focus(),
  stop(button) {
    const target = button.closest(".result");
    running.get(target)?.abort();
    button.parentElement.textContent = "Stopped. These figures cover only a part of the log.";
  },
  async copy(button) {
    const source = document.getElementById(button.dataset.source);
    getSelection().selectAllChildren(source);
    await navigator.clipboard?.writeText(source.textContent);
    notify(navigator.clipboard ? "Copied." : "Selected. Copy it with your keyboard.");
  },
};

document.addEventListener("click", (event) => {
  const control = event.target.closest("[data-action]");
  if (control) return ACTIONS[control.dataset.action](control);
  const link = event.target.closest("a[href]:not([target])");
  if (!link || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  if (link.hasAttribute("download")) download(link);
  else if (mayLeave()) show(link.getAttribute("href"));
});

// A name that is cut shows in full under the pointer. Narrow screens, which have none, wrap it instead.
document.addEventListener("pointerover", ({ target }) => {
  const cut = target.closest?.(".clip");
  if (cut && cut.scrollWidth > cut.clientWidth) cut.title ||= cut.textContent.trim().replace(/\s+/g, " ");
});

document.addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target.method !== "get" || mayLeave()) submit(event.target, event.submitter);
});

document.addEventListener("change", ({ target }) => {
  if (target.matches("form[method=get] select")) target.form.requestSubmit();
});

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input, textarea, select");
  // Enter in a field would press the form's first button, whichever that is.
  if (event.key === "Enter" && event.target.matches("input[data-enter]")) {
    event.preventDefault();
    document.getElementById(event.target.dataset.enter)?.click();
  }
  if (isTyping || event.metaKey || event.ctrlKey || event.altKey) return;
  if (event.key === "/" && one("input[type=search]")) {
    event.preventDefault();
    one("input[type=search]").focus();
  } else if (event.key === "j" || event.key === "k") {
    const rows = all("a.row");
    rows[Math.max(0, rows.indexOf(document.activeElement) + (event.key === "j" ? 1 : -1))]?.focus();
  }
});

async function start() {
  const secret = location.pathname === "/login" && location.hash.slice(1);
  const body = secret ? new URLSearchParams({ link: secret }) : providersAnswer();
  if (!body) return show(here(), { history: "replace", place: history.state });
  history.replaceState(null, "", "/");
  try {
    const response = await request("/login", { method: "POST", body });
    const { key, error } = await response.json();
    if (key) localStorage.setItem("key", key);
    await show(key ? takeDestination() : "/", { history: "replace" });
    if (error && one("#sign-in")) await apply({ error }, one("#sign-in .result"));
  } catch (error) {
    unreachable(error);
  }
}

addEventListener("popstate", () => (mayLeave() ? start() : history.pushState(null, "", shown.url)));
addEventListener("scrollend", () => shown.url === here() && rememberPlace(shown.seq));
history.scrollRestoration = "manual"; // The browser would scroll before the page is there.
addEventListener("beforeunload", (event) => editor?.isChanged() && event.preventDefault());
document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
await start();
pulse();
