// A click acts only on what the person has seen. A button that has just come, moved or changed its meaning takes no
// click for a moment, and the second click of a double one never counts.

const SETTLE_MS = 600;
const UNDER_POINTER_MS = 2500;
const BUTTONS = "form[method=post] button:not([hidden])";

let pointer = null;
const timers = new WeakMap();

export const pointerPlace = () => pointer;

function hold(button, ms) {
  clearTimeout(timers.get(button));
  button.setAttribute("aria-disabled", "true");
  timers.set(button, setTimeout(() => button.removeAttribute("aria-disabled"), ms));
}

export function holdButtons(within) {
  for (const button of within.querySelectorAll(BUTTONS)) button.hasAttribute("aria-disabled") || hold(button, SETTLE_MS);
}

const meaningOf = (button) => `${button.form.getAttribute("action")} ${button.value}`;
const contains = (box, { x, y }) => box.left <= x && x <= box.right && box.top <= y && y <= box.bottom;

function buttonsNow() {
  const buttons = [...document.querySelectorAll(BUTTONS)];
  return new Map(buttons.map((button) => [button, { meaning: meaningOf(button), box: button.getBoundingClientRect() }]));
}

// `change` alters the page. Whoever has just caused that is looking at it, and needs less time to take it in.
export function guardClicks(change, isOwnDoing) {
  const before = buttonsNow();
  change();
  for (const [button, { meaning, box }] of buttonsNow()) {
    const old = before.get(button);
    const isSame = old?.meaning === meaning;
    const isUnderPointer = pointer && contains(box, pointer) && !(isSame && contains(old.box, pointer));
    if (isUnderPointer && !isOwnDoing) hold(button, UNDER_POINTER_MS);
    else if (!isSame || Math.hypot(box.x - old.box.x, box.y - old.box.y) > box.height / 2) hold(button, SETTLE_MS);
  }
}

for (const type of ["pointermove", "pointerdown"]) {
  document.addEventListener(type, ({ pointerType, clientX: x, clientY: y }) => (pointer = pointerType === "touch" ? null : { x, y }));
}
document.documentElement.addEventListener("pointerleave", () => (pointer = null));

document.addEventListener("click", (event) => {
  const button = event.target.closest(BUTTONS);
  // Enter in a field also clicks its form's button, but that is not aimed by eye.
  const isAimed = event.detail > 0 || button === document.activeElement;
  if (!button || !isAimed || !(event.detail > 1 || button.hasAttribute("aria-disabled"))) return;
  event.preventDefault();
  if (event.detail < 2) document.dispatchEvent(new Event("unseenclick"));
});
