// What both views share. Text enters the page only as text nodes, so it is never read as HTML.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const darkness = matchMedia("(prefers-color-scheme: dark)");

/** An attribute that is a function becomes a listener. Children that are false are left out. */
function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  element.replaceChildren(...children.flat(Infinity).filter((x) => x !== false && x !== null));
  return element;
}

function el(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

const fill = (id, ...children) => filled(byId(id), {}, children);
const code = (text) => el("code", {}, text);
const button = (attributes, ...children) => {
  return el("button", { type: "button", ...attributes }, children);
};

/** A number, as Python wrote it, to a few significant digits. */
function rounded(text, digits = 4) {
  const special = { nan: "NaN", inf: "∞", "-inf": "−∞" }[text];
  if (special) return special;
  const x = Number(Number(text).toPrecision(digits));
  const isPlain = x === 0 || (Math.abs(x) >= 1e-3 && Math.abs(x) < 1e6);
  return (isPlain ? String(x) : x.toExponential()).replace("-", "−");
}

function bytesOf(base64) {
  const text = atob(base64);
  return new Uint8Array(text.length).map((_, i) => text.charCodeAt(i));
}

/** Orange from 0 to 1, and blue from 0 to −1. */
function tint(strength) {
  const hue = strength < 0 ? "negative" : "positive";
  return `background: rgb(var(--${hue}) / ${Math.abs(strength).toFixed(3)})`;
}

/** One pixel for each strength, from −1 to 1. A NaN gets the colour of a fault. */
function heatMap(strengths, columns, label) {
  const rows = strengths.length / columns;
  const canvas = el("canvas", { width: columns, height: rows, role: "img", "aria-label": label });
  const pixels = new Uint8ClampedArray(4 * strengths.length);
  const [positive, negative, fault] = darkness.matches
    ? [
        [251, 165, 60],
        [90, 155, 255],
        [240, 171, 252],
      ]
    : [
        [205, 95, 0],
        [29, 95, 209],
        [162, 28, 175],
      ];
  strengths.forEach((x, i) => {
    const colour = Number.isNaN(x) ? fault : x < 0 ? negative : positive;
    for (let channel = 0; channel < 3; channel++) pixels[4 * i + channel] = colour[channel];
    pixels[4 * i + 3] = Number.isNaN(x) ? 255 : 255 * Math.abs(x);
  });
  canvas.getContext("2d").putImageData(new ImageData(pixels, columns), 0, 0);
  return canvas;
}

function onKeys(target, actions) {
  target.addEventListener("keydown", (event) => {
    if (!actions[event.key] || event.altKey || event.ctrlKey || event.metaKey) return;
    const { scrollWidth, clientWidth } = event.target;
    if (event.target.matches("pre, .scrolls") && scrollWidth > clientWidth) return; // keys scroll it
    event.preventDefault();
    event.stopPropagation();
    actions[event.key]();
  });
}

/** A click may scroll its target away, so the second of a double click goes where the first did. */
function keepDoubleClicksTogether() {
  let first = null;
  const redirect = (event) => {
    if (event.detail === 1) first = event.target;
    if (event.detail < 2 || !first || event.target === first) return;
    event.preventDefault();
    event.stopPropagation();
    if (event.type === "click" && first.isConnected) {
      first.dispatchEvent(new MouseEvent("click", { bubbles: true }));
    }
  };
  for (const type of ["mousedown", "click"]) addEventListener(type, redirect, { capture: true });
}
keepDoubleClicksTogether();

const clamped = (i, length) => Math.max(0, Math.min(length - 1, i));

/** Scrolls one pane alone. scrollIntoView would also move a notebook around this page. */
function reveal(pane, element) {
  const [outer, inner] = [pane.getBoundingClientRect(), element.getBoundingClientRect()];
  const offCentre = (start, end) => {
    const margin = Math.min(60, (outer[end] - outer[start]) / 4);
    const isInside = inner[start] >= outer[start] + margin && inner[end] <= outer[end] - margin;
    return isInside ? 0 : (inner[start] + inner[end] - outer[start] - outer[end]) / 2;
  };
  pane.scrollBy(offCentre("left", "right"), offCentre("top", "bottom"));
}
