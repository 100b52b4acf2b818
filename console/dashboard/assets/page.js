"use strict";
const main = document.querySelector("main");
const [tip, pause, lost] = ["tip", "pause", "lost"].map((id) => document.getElementById(id));

// Each `hold` notes where the viewer is, and returns what puts them back after items have moved.
function holdFocus() {
  const focused = document.activeElement;
  return () => focused !== document.activeElement && focused.focus({ preventScroll: true });
}

function holdSelection() {
  const { anchorNode, anchorOffset, focusNode, focusOffset, isCollapsed } = getSelection();
  const holds = (node, offset) => node.isConnected && offset <= (node.length ?? node.childNodes.length);
  return () => {
    if (!isCollapsed && holds(anchorNode, anchorOffset) && holds(focusNode, focusOffset)) {
      getSelection().setBaseAndExtent(anchorNode, anchorOffset, focusNode, focusOffset);
    }
  };
}

// The first item in sight keeps its place in the box. Items of an inner box move with that box's own scrolling.
function holdScroll(box, boxes) {
  const { scrollTop } = box;
  const inner = boxes.filter((other) => other !== box && box.contains(other));
  const edge = () => (box === document.scrollingElement ? 0 : box.getBoundingClientRect().top);
  const depth = (item) => item.getBoundingClientRect().top - edge();
  const inSight = (item) => item.offsetHeight && depth(item) >= 0 && depth(item) < box.clientHeight;
  const items = [...box.querySelectorAll("main [id]:not(#old)")];
  const anchor = items.find((item) => inSight(item) && !inner.some((other) => other.contains(item.parentNode)));
  const before = anchor && depth(anchor);
  return () => {
    const shift = anchor?.isConnected ? depth(anchor) - before : scrollTop - box.scrollTop;
    if (Math.abs(shift) >= 1) box.scrollTop += shift;
  };
}

// What is open or typed is the viewer's, whatever the server sends.
const isViewers = (attribute, element) =>
  attribute === "open" || (attribute === "value" && element.matches("input:not([type=hidden])"));

function show(fresh) {
  const scrolls = (box) => box.scrollHeight > box.clientHeight && getComputedStyle(box).overflowY !== "visible";
  const boxes = [...[...main.querySelectorAll("*")].filter(scrolls), document.scrollingElement];
  const held = [holdFocus(), holdSelection(), ...boxes.filter((box) => box.scrollTop).map((box) => holdScroll(box, boxes))];
  const callbacks = {
    beforeNodeMorphed: (old, node) => !old.isEqualNode(node),
    beforeAttributeUpdated: (...change) => !isViewers(...change),
  };
  Idiomorph.morph(main, fresh, { callbacks });
  held.forEach((restore) => restore());
  explainAgain();
}

let version = null;
let answeredAt = new Date();
const paused = () => pause.getAttribute("aria-pressed") === "true";

async function refresh() {
  const headers = version ? { "If-None-Match": version } : {};
  const address = location.pathname + location.search;
  const response = await fetch(address, { headers, cache: "no-store", signal: AbortSignal.timeout(10000) });
  if (response.status === 304) return;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.querySelector("main");
  if (!response.ok || !fresh) throw new Error(response.statusText);
  if (paused()) return;
  show(fresh);
  document.title = page.title;
  version = response.headers.get("ETag");
}

// The next answer is taken whole, and so puts the header right again.
function withdrawHealth(why) {
  Object.assign(document.getElementById("health") ?? {}, { className: "tag", textContent: why });
  version = null;
}

function markOld() {
  withdrawHealth("no answer");
  main.classList.add("old");
  for (const figure of main.querySelectorAll("#rate, #lag")) figure.textContent = "–";
  for (const workers of main.querySelectorAll("#worker-count, #workers, h2:has(+ #workers)")) workers.hidden = true;
  lost.querySelector("time").textContent = `${answeredAt.toISOString().slice(0, 19).replace("T", " ")} UTC`;
}

async function follow() {
  if (!document.hidden && !paused()) {
    const answered = await refresh().then(() => true, () => false);
    if (answered) answeredAt = new Date();
    else if (lost.hidden) markOld();
    lost.hidden = answered;
  }
  setTimeout(follow, 200);
}

if (pause) {
  pause.addEventListener("click", () => {
    pause.setAttribute("aria-pressed", !paused());
    pause.textContent = paused() ? "Resume" : "Pause";
    if (paused() && lost.hidden) withdrawHealth("paused");
  });
  follow();
}

let pointed = { plot: null, slot: 0, name: "" };
const tipsOf = (plot) => plot?.dataset.tips.split("\n") ?? [];
// A tip starts with the name of its crawl or minute.
const nameIn = (line) => line?.split(": ")[0];

function explain(plot, slot) {
  const line = tipsOf(plot)[slot];
  tip.hidden = !line;
  if (!line) return;
  pointed = { plot, slot, name: nameIn(line) };
  tip.textContent = line;
  const box = plot.getBoundingClientRect();
  const middle = box.left + ((slot + 0.5) * box.width) / plot.dataset.slots;
  const room = document.documentElement.clientWidth - tip.offsetWidth - 8;
  tip.style.left = `${Math.max(8, Math.min(room, middle - tip.offsetWidth / 2))}px`;
  tip.style.top = `${scrollY + box.top - tip.offsetHeight - 4}px`;
}

// The tip follows its own bar, and goes when the bar does.
function explainAgain() {
  if (tip.hidden) return;
  const { plot, slot, name } = pointed;
  const names = main.contains(plot) && plot.matches(".plot") ? tipsOf(plot).map(nameIn) : [];
  explain(names.length ? plot : null, names[slot] === name ? slot : names.indexOf(name));
}

for (const kind of ["pointermove", "pointerdown"]) {
  document.addEventListener(kind, ({ target, clientX }) => {
    const plot = target.closest?.(".plot");
    const box = plot?.getBoundingClientRect();
    explain(plot, plot && Math.floor(((clientX - box.left) / box.width) * plot.dataset.slots));
  });
}

document.addEventListener("keydown", ({ target, key }) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
  const plot = step ? target.closest(".plot") : null;
  const bars = tipsOf(plot).length;
  explain(plot, (pointed.slot + step + bars) % bars);
});
