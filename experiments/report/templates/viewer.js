// The image viewer. Its panes share one image and one view, and each shows a merger of its own.
// Names come from the user's files, so they only ever go into the page as text.
"use strict";

const MAX_ZOOM = 40;
const ZOOM_STEP = 1.6;
const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

const gallery = JSON.parse(byId("gallery").textContent);
const panes = [...document.querySelectorAll(".pane")].map((root, position) => ({
  entry: gallery.entries.indexOf(gallery.shown[position]),
  svg: root.querySelector("svg"),
  buttons: [...root.querySelectorAll(".switch button")],
  tally: root.querySelector(".tally"),
}));
const thumbnails = [];
let image;
let view; // the top left corner, in pixels of the image, and the zoom

function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

function svgElement(tag, attributes = {}) {
  const node = document.createElementNS(panes[0].svg.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

function press(buttons, chosen) {
  buttons.forEach((button, position) => button.setAttribute("aria-pressed", position === chosen));
}

function boxElement([x1, y1, x2, y2, score, label, outcome, kind]) {
  const box = svgElement("rect", { x: x1, y: y1, width: x2 - x1, height: y2 - y1, class: outcome });
  const className = gallery.classes.length > 1 && gallery.classes[label];
  box.appendChild(svgElement("title")).textContent = [
    kind ? `${outcome}: ${kind}` : outcome,
    className,
    score !== null && `score ${score.toFixed(2)}`,
  ].filter(Boolean).join(" · ");
  return box;
}

function drawBoxes(pane) {
  const boxes = image.boxes[pane.entry];
  const outcomeOf = (box) => box[6];
  const visible = [...byId("layers").querySelectorAll(":checked")].map((input) => input.value);
  const area = ([x1, y1, x2, y2]) => (x2 - x1) * (y2 - y1);
  const layer = svgElement("g");
  // Small boxes go on top, so that each can be pointed at.
  for (const box of boxes.toSorted((a, b) => area(b) - area(a))) {
    if (visible.includes(outcomeOf(box))) layer.append(boxElement(box));
  }
  pane.svg.querySelector("g").replaceWith(layer);
  press(pane.buttons, pane.entry);

  const count = (outcome) => boxes.filter((box) => outcomeOf(box) === outcome).length;
  const total = `${count("found") + count("false")} counted, ${count("found") + count("lost")} true`;
  pane.tally.replaceChildren(
    element("span", { textContent: total }),
    ...["found", "false", "lost"].map((outcome) =>
      element("span", { className: outcome, textContent: `${count(outcome)} ${outcome}` })),
  );
}

function setView(x, y, zoom) {
  const [width, height] = image.size.map((side) => side / zoom);
  view = { x: clamp(x, 0, image.size[0] - width), y: clamp(y, 0, image.size[1] - height), zoom };
  for (const { svg } of panes) svg.setAttribute("viewBox", [view.x, view.y, width, height].join(" "));
  byId("zoom-fit").textContent = `${zoom.toFixed(1)}×`;
  byId("viewer").classList.toggle("zoomed", zoom > 1);
}

// The anchor, a point of the image, stays where it is on the screen.
function zoomBy(factor, anchor = centreOfView()) {
  const zoom = clamp(view.zoom * factor, 1, MAX_ZOOM);
  const shrink = view.zoom / zoom;
  setView(anchor.x - (anchor.x - view.x) * shrink, anchor.y - (anchor.y - view.y) * shrink, zoom);
}

function centreOfView() {
  return { x: view.x + image.size[0] / view.zoom / 2, y: view.y + image.size[1] / view.zoom / 2 };
}

function showImage(position) {
  image = gallery.images[position];
  const [width, height] = image.size;
  press(thumbnails, position);
  byId("caption").textContent = byId("caption").title = image.name;
  for (const pane of panes) {
    const source = image.source ? { href: image.source, opacity: image.opacity } : {};
    const picture = svgElement("image", { width, height, preserveAspectRatio: "none", ...source });
    pane.svg.querySelector("image").replaceWith(picture);
    drawBoxes(pane);
  }
  setView(0, 0, 1);
}

function followGestures(svg) {
  const pointers = new Map();
  const inImage = ({ clientX, clientY }) =>
    new DOMPoint(clientX, clientY).matrixTransform(svg.getScreenCTM().inverse());
  const gap = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY) || 1;

  svg.addEventListener("dblclick", (event) => zoomBy(2, inImage(event)));
  svg.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return; // a plain wheel scrolls the page
    event.preventDefault();
    zoomBy(Math.exp(-clamp(event.deltaY, -30, 30) / 100), inImage(event));
  }, { passive: false });
  svg.addEventListener("pointerdown", (event) => {
    svg.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
  });
  svg.addEventListener("lostpointercapture", (event) => pointers.delete(event.pointerId));
  svg.addEventListener("pointermove", (event) => {
    const before = pointers.get(event.pointerId);
    if (!before) return;
    pointers.set(event.pointerId, event);
    const other = [...pointers.values()].find((pointer) => pointer !== event);
    if (other) {
      zoomBy(gap(event, other) / gap(before, other), inImage(other));
    } else {
      const [from, to] = [inImage(before), inImage(event)];
      setView(view.x + from.x - to.x, view.y + from.y - to.y, view.zoom);
    }
  });
}

gallery.images.forEach(({ name, reason, source }, position) => {
  if (reason !== gallery.images[position - 1]?.reason) {
    byId("strip").appendChild(element("div")).append(element("p", { textContent: reason }));
  }
  const thumbnail = element("button", { title: name, onclick: () => showImage(position) });
  if (source) thumbnail.style.backgroundImage = `url(${source})`;
  thumbnails.push(byId("strip").lastChild.appendChild(thumbnail));
});
for (const pane of panes) {
  followGestures(pane.svg);
  pane.buttons.forEach((button, entry) => button.addEventListener("click", () => {
    pane.entry = entry;
    drawBoxes(pane);
  }));
}
byId("layers").addEventListener("change", () => panes.forEach(drawBoxes));
byId("zoom-in").addEventListener("click", () => zoomBy(ZOOM_STEP));
byId("zoom-out").addEventListener("click", () => zoomBy(1 / ZOOM_STEP));
byId("zoom-fit").addEventListener("click", () => setView(0, 0, 1));
showImage(0);
