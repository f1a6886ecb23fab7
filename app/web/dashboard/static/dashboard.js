// Keeps a page up to date by fetching it again, and sends its forms. Without scripts every page and form still works.

import { guardClicks, holdButtons } from "./clicks.js";
import { morph } from "./morph.js";

const main = document.querySelector("main");
const pulse = document.querySelector("#pulse");
const BADGE_MS = 5000;
const SLOW_MS = 3000;
const PATIENCE_MS = 40000;
const FORMS = {
  full: new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" }),
  time: new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" }),
};

function localise(root) {
  for (const time of root.querySelectorAll("time")) {
    const moment = new Date(time.dateTime);
    time.title = FORMS.full.format(moment);
    if (time.dataset.form) time.textContent = FORMS[time.dataset.form].format(moment);
  }
}

async function pageIn(response) {
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

function show(page, isOwnDoing = false) {
  localise(page);
  document.title = page.title;
  guardClicks(() => morph(main, page.querySelector("main")), isOwnDoing);
}

// Whether the page is live

const troubles = new Map();
const isHeld = () => !getSelection().isCollapsed && main.contains(getSelection().anchorNode);

function showPulse() {
  const held = isHeld() && main.dataset.refresh > 0 && ["Held", "parked", "The page stands still while text is selected"];
  const [text, tone, title = ""] = [...troubles.values()].find(Boolean) || held || ["Live", "completed"];
  if (pulse.textContent !== text) Object.assign(pulse, { textContent: text, className: `state ${tone}` });
  pulse.title = title;
}

function setTrouble(source, trouble) {
  troubles.set(source, trouble);
  showPulse();
}

// `work` may give a trouble that it has heard of.
async function watched(work) {
  const timer = setTimeout(() => troubles.get(work) || setTrouble(work, ["No answer", "parked", "The node or its store is slow"]), SLOW_MS);
  const trouble = await work().catch(() => ["Out of reach", "failed", "The node or its store does not answer"]);
  clearTimeout(timer);
  setTrouble(work, trouble);
}

async function fetched(address) {
  const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.status >= 500) throw new Error(response.statusText);
  return response;
}

let actionsDone = 0;

async function refresh() {
  const actionsBefore = actionsDone;
  const response = await fetched(location.href);
  if (response.status === 401) return location.reload();
  const page = await pageIn(response);
  if (!isHeld() && actionsDone === actionsBefore) show(page);
}

async function refreshBadges() {
  const { counts, trouble } = await (await fetched(main.dataset.badges)).json();
  for (const [name, count] of Object.entries(counts)) {
    document.querySelector(`[data-badge="${name}"]`).textContent = count > 99 ? "99+" : count || "";
  }
  return trouble && ["Store in trouble", "failed", trouble];
}

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// A hidden tab asks for nothing, and a page that is slow to make is asked for less often.
async function repeat(work, pauseMs) {
  for (let tookMs = 0; pauseMs(); ) {
    await sleep(Math.max(pauseMs(), Math.min(10 * tookMs, 15000)));
    while (document.hidden) await new Promise((shown) => document.addEventListener("visibilitychange", shown, { once: true }));
    const began = performance.now();
    await watched(work);
    tookMs = performance.now() - began;
    if (tookMs > SLOW_MS) tookMs = 0; // That was an outage, and says nothing of what the page costs.
  }
}

// Forms

function showError(text) {
  document.querySelector(".notice")?.remove();
  const notice = Object.assign(document.createElement("p"), { className: "notice failed", textContent: text });
  notice.setAttribute("role", "alert");
  main.before(notice);
}

function withoutNotice(url) {
  const address = new URL(url);
  address.searchParams.delete("done");
  address.searchParams.sort();
  address.hash = "";
  return address.href;
}

function fadeNotice() {
  const notice = document.querySelector(".notice:not(.parked)");
  setTimeout(() => notice?.remove(), 5000);
}

// On the same page, what is typed in its other forms stays.
async function goOn(form, response) {
  if (withoutNotice(response.url) !== withoutNotice(location)) return location.assign(response.url);
  const page = await pageIn(response);
  actionsDone += 1;
  form.reset();
  document.querySelector(".notice")?.remove();
  main.before(page.querySelector(".notice") ?? "");
  fadeNotice();
  show(page, true);
  holdButtons(form);
  watched(refreshBadges);
  pending.delete(form);
}

// A refused form stays as it was typed.
const pending = new WeakSet();
document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.getAttribute("method") !== "post" || event.submitter?.formMethod === "get") return;
  event.preventDefault();
  if (pending.has(form) || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  pending.add(form);
  try {
    const body = new URLSearchParams(new FormData(form, event.submitter));
    if (form.querySelector("[type=datetime-local]")) body.set("zone", FORMS.full.resolvedOptions().timeZone);
    const response = await fetch(form.getAttribute("action"), { method: "POST", body });
    if (response.ok) return await goOn(form, response);
    const refusal = response.status === 401 ? "You are signed out. Sign in from another tab, and try again." : `Refused: ${response.statusText}`;
    showError((await pageIn(response)).querySelector("#error")?.textContent ?? refusal);
  } catch {
    showError("The node is out of reach. This may or may not have taken effect.");
  }
  pending.delete(form);
});

// In a form with more to fill in, Enter goes to the next field, and from the last to the button if there is only one.
function enter(event) {
  const { form } = event.target;
  const shown = [...form.elements].filter((element) => element.type !== "hidden" && !element.hidden && element.type !== "fieldset");
  const buttons = shown.filter((element) => element.type === "submit");
  if (shown.length === 2 && buttons.length === 1 && !form.querySelector("button[hidden]")) return;
  event.preventDefault();
  const next = shown[shown.indexOf(event.target) + 1];
  if (!event.repeat && (buttons.length === 1 || !buttons.includes(next))) next?.focus();
}

function sendByKey(event) {
  const { form } = event.target;
  event.preventDefault();
  const buttons = form.querySelectorAll("button:not([hidden])");
  if (buttons.length === 1) form.requestSubmit(buttons[0]);
}

document.addEventListener("change", ({ target }) => {
  if (target.matches("[data-submits]")) target.form.requestSubmit();
  if (target.matches("[data-opens]")) location.assign(`${target.dataset.opens}?${new URLSearchParams({ [target.name]: target.value })}`);
});
document.addEventListener("click", ({ target }) => target.matches(".notice") && getSelection().isCollapsed && target.remove());
document.addEventListener("selectionchange", () => troubles.size && showPulse());
document.addEventListener("unseenclick", () => showError("The page changed just before that click, so nothing was done."));
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key === "Escape") document.querySelector(".notice")?.remove();
  if (key === "Enter" && !event.isComposing && target.matches("form[method=post] :is(input, textarea, select)")) {
    if (event.ctrlKey || event.metaKey) sendByKey(event);
    else if (target.matches("input")) enter(event);
  }
  if (target.matches("input, textarea, select") || event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === "/") {
    event.preventDefault();
    const search = document.querySelector("[type=search]");
    const runs = document.querySelector('[data-badge="runs"]');
    search ? search.focus() : runs && location.assign(`${runs.parentNode.href}#q`);
  } else if (key === "j" || key === "k") {
    const links = [...main.querySelectorAll("a.id")];
    const place = links.indexOf(target);
    links[place < 0 ? 0 : place + (key === "j" ? 1 : -1)]?.focus();
  }
});

if (document.querySelector(".notice")) {
  history.replaceState(null, "", withoutNotice(location));
  fadeNotice();
  holdButtons(main); // The click that led here may be the first of two.
}
const here = main.querySelector(".diagram .here:not(.group)");
if (here) {
  const [frame, box] = [here.closest(".diagram"), here.getBoundingClientRect()];
  const { top, left, height, width } = frame.getBoundingClientRect();
  frame.scrollBy(box.left + box.width / 2 - left - width / 2, Math.max(0, box.bottom + 60 - top - height));
}
localise(document);
watched(refreshBadges).then(() => repeat(refreshBadges, () => BADGE_MS));
repeat(refresh, () => main.dataset.refresh * 1000);
