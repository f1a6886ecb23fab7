// Changes a page into a newer one by touching only what differs, so that focus, typed text and open details survive.
// Nodes that stay are never moved, since moving one takes the focus from it.

import { pointerPlace } from "./clicks.js";

const SET_IN_THE_BROWSER = ["open", "aria-disabled"];

const keyOf = (node) => node.dataset?.key ?? null;
const fits = (old, fresh) => old.nodeName === fresh.nodeName && keyOf(old) === keyOf(fresh);

export function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.isEqualNode(fresh) || (old.nodeName === "SELECT" && old === document.activeElement)) return;
  for (const { name } of [...old.attributes]) {
    if (!SET_IN_THE_BROWSER.includes(name) && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (old.hasAttribute("data-items")) morphItems(old, [...fresh.children]);
  else morphChildren(old, [...fresh.childNodes]);
}

function morphChildren(parent, wanted) {
  const keys = new Set(wanted.map(keyOf));
  const staying = new Set([...parent.children].map(keyOf).filter((key) => key !== null && keys.has(key)));
  let next = parent.firstChild;
  const dropUntil = (end) => {
    while (next !== end) [next] = [next.nextSibling, next.remove()];
  };
  for (const fresh of wanted) {
    let match = next;
    const mayPass = (node) => staying.has(keyOf(fresh)) || (keyOf(node) !== null && !keys.has(keyOf(node)));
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

// For a list of things to act on, each with a key. Nothing moves at or above the pointer: an item that goes leaves a
// gap there, and a new one comes below. An item with something typed in it stays.
function morphItems(list, wanted) {
  const items = [...list.children];
  const shown = new Map(items.map((item) => [keyOf(item), item]));
  const keys = new Set(wanted.map(keyOf));
  const pointedAt = placeOfPointer(list, items);
  items.forEach((item, place) => {
    if (keys.has(keyOf(item))) return;
    if (holdsADraft(item)) item.classList.add("left");
    else if (place > pointedAt) item.remove();
    else if (keyOf(item) !== null) item.replaceWith((items[place] = gapFor(item)));
  });
  let previous = items[pointedAt];
  for (const fresh of wanted) {
    const old = shown.get(keyOf(fresh));
    if (old) morph(old, fresh);
    else previous ? previous.after(fresh) : list.prepend(fresh);
    if (!old || items.indexOf(old) > pointedAt) previous = old ?? fresh;
  }
}

function placeOfPointer(list, items) {
  const [pointer, { left, right, bottom }] = [pointerPlace(), list.getBoundingClientRect()];
  if (!pointer || pointer.x < left || pointer.x > right || pointer.y > bottom) return -1;
  return items.findLastIndex((item) => item.getBoundingClientRect().top <= pointer.y);
}

function holdsADraft(item) {
  return [...item.querySelectorAll("input, textarea, select")].some((field) => {
    if (field.options) return field.selectedIndex !== Math.max(0, [...field.options].findIndex((option) => option.defaultSelected));
    return field.type === "checkbox" ? field.checked !== field.defaultChecked : field.value !== field.defaultValue;
  });
}

function gapFor(item) {
  const gap = item.cloneNode(false);
  delete gap.dataset.key;
  gap.classList.add("gap");
  gap.classList.remove("left");
  gap.style.height = `${item.getBoundingClientRect().height}px`;
  if (item.cells) gap.insertCell().colSpan = item.cells.length;
  (gap.firstChild ?? gap).textContent = "No longer here";
  return gap;
}
