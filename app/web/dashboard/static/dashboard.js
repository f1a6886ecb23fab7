// Keeps a page up to date by fetching it again and changing only what differs, so that focus, typed text and open
// details survive. Without this script every page and form still works.

const main = document.querySelector("main");
const pulse = document.querySelector("#pulse");
const BADGE_MS = 5000;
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

const keyOf = (node) => node.dataset?.key ?? null;
const fits = (old, fresh) => old.nodeName === fresh.nodeName && keyOf(old) === keyOf(fresh);

function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.isEqualNode(fresh) || (old.nodeName === "SELECT" && old === document.activeElement)) return;
  for (const { name } of [...old.attributes]) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  morphChildren(old, [...fresh.childNodes]);
}

// Nodes that stay are never moved, since moving one takes the focus from it.
function morphChildren(parent, wanted) {
  const keys = new Set(wanted.map(keyOf));
  let next = parent.firstChild;
  const dropUntil = (end) => {
    while (next !== end) [next] = [next.nextSibling, next.remove()];
  };
  for (const fresh of wanted) {
    let match = next;
    const mayPass = (node) => keyOf(fresh) !== null || (keyOf(node) !== null && !keys.has(keyOf(node)));
    while (match && !fits(match, fresh) && mayPass(match)) match = match.nextSibling;
    if (match && fits(match, fresh)) {
      dropUntil(match);
      next = match.nextSibling;
      morph(match, fresh);
    } else {
      parent.insertBefore(fresh, next);
    }
  }
  dropUntil(null);
}

async function pageIn(response) {
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

function setPulse(text, tone) {
  if (pulse.textContent !== text) Object.assign(pulse, { textContent: text, className: `state ${tone}` });
}

function show(page) {
  localise(page);
  document.title = page.title;
  morph(main, page.querySelector("main"));
}

let actionsDone = 0;

async function refresh() {
  const actionsBefore = actionsDone;
  const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.status === 401) return location.reload();
  const page = await pageIn(response);
  if (response.status >= 500) throw new Error(response.statusText);
  if (getSelection().isCollapsed && actionsDone === actionsBefore) show(page);
}

async function refreshBadges() {
  const counts = await (await fetch(main.dataset.badges)).json();
  for (const [name, count] of Object.entries(counts)) {
    document.querySelector(`[data-badge="${name}"]`).textContent = count > 99 ? "99+" : count || "";
  }
}

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// A hidden tab asks for nothing, and a page that is slow to make is asked for less often.
async function repeat(work, pauseMs) {
  for (let tookMs = 0; pauseMs(); ) {
    await sleep(Math.max(pauseMs(), Math.min(10 * tookMs, 15000)));
    while (document.hidden) await new Promise((shown) => document.addEventListener("visibilitychange", shown, { once: true }));
    const began = performance.now();
    await work().then(() => setPulse("Live", "completed"), () => setPulse("Out of reach", "failed"));
    tookMs = performance.now() - began;
  }
}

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
  const notice = document.querySelector(".notice");
  setTimeout(() => notice?.remove(), 5000);
}

// On the same page, what is typed in its other forms stays.
async function goOn(form, response) {
  if (withoutNotice(response.url) !== withoutNotice(location)) return location.assign(response.url);
  const page = await pageIn(response);
  actionsDone += 1;
  form.reset();
  document.querySelector(".notice")?.remove();
  main.before(page.querySelector(".notice"));
  fadeNotice();
  show(page);
  pending.delete(form);
}

// A refused form stays as it was typed.
const pending = new WeakSet();
document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.getAttribute("method") !== "post") return;
  event.preventDefault();
  if (pending.has(form) || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  pending.add(form);
  try {
    const body = new URLSearchParams(new FormData(form, event.submitter));
    const response = await fetch(form.getAttribute("action"), { method: "POST", body });
    if (response.ok) return await goOn(form, response);
    showError((await pageIn(response)).querySelector("#error")?.textContent ?? `Refused: ${response.statusText}`);
  } catch {
    showError("The node is out of reach. This may or may not have taken effect.");
  }
  pending.delete(form);
});

document.addEventListener("change", ({ target }) => target.matches("[data-submits]") && target.form.requestSubmit());
document.addEventListener("click", ({ target }) => target.matches(".notice") && getSelection().isCollapsed && target.remove());
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key === "Escape") document.querySelector(".notice")?.remove();
  if (key === "Enter" && (event.ctrlKey || event.metaKey) && target.matches("textarea")) target.form.requestSubmit();
  if (target.matches("input, textarea, select") || event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === "/") {
    event.preventDefault();
    const search = document.querySelector("[type=search]");
    search ? search.focus() : location.assign(`${document.querySelector('[data-badge="runs"]').parentNode.href}#q`);
  } else if (key === "j" || key === "k") {
    const links = [...main.querySelectorAll("a.id")];
    const place = links.indexOf(target);
    links[place < 0 ? 0 : place + (key === "j" ? 1 : -1)]?.focus();
  }
});

if (document.querySelector(".notice")) {
  history.replaceState(null, "", withoutNotice(location));
  fadeNotice();
}
const here = main.querySelector(".diagram .here:not(.group)");
if (here) {
  const [frame, box] = [here.closest(".diagram"), here.getBoundingClientRect()];
  const { top, left, height, width } = frame.getBoundingClientRect();
  frame.scrollBy(box.left + box.width / 2 - left - width / 2, Math.max(0, box.bottom + 60 - top - height));
}
localise(document);
refreshBadges().then(() => setPulse("Live", "completed"), () => {});
repeat(refresh, () => main.dataset.refresh * 1000);
repeat(refreshBadges, () => BADGE_MS);
