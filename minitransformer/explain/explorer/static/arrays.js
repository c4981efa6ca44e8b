// An array as a card: a table of its numbers, or a heat map.

const [ZERO, NOT_FINITE] = [127, 255]; // a cell's byte, as in arrays.py

const shapeText = (shape) => `(${shape.join(", ")}${shape.length === 1 ? "," : ""})`;
const sizeOf = (shape) => shape.reduce((a, b) => a * b, 1);

function card(index, ...caption) {
  const array = data.arrays[index];
  const shape =
    array.shape.length > 0 && el("span", { class: "hint" }, " ", shapeText(array.shape));
  const faults = `⚠ ${array.faults} of ${sizeOf(array.shape)} not finite`;
  return el(
    "figure",
    {},
    el("figcaption", {}, caption, shape),
    array.numbers ? numberTable(array) : picture(array),
    "fault" in array && el("p", { class: "fault" }, faults),
  );
}

function numberTable({ numbers, shape }) {
  const values = numbers.map(Number);
  const scale = Math.max(0, ...values.filter(Number.isFinite).map(Math.abs)) || 1;
  const cells = numbers.map((text, i) => {
    const style = numbers.length > 1 ? tint((0.6 * values[i]) / scale) : "font-size: 16px";
    const look = Number.isFinite(values[i]) ? { style } : { class: "fault" };
    return el("td", { title: text, ...look }, rounded(text));
  });
  const rows = [];
  while (cells.length) rows.push(el("tr", {}, cells.splice(0, shape.at(-1) ?? 1)));
  return el("div", { class: "scrolls" }, el("table", {}, rows));
}

function picture({ cells, columns, range, norm, shape }) {
  const strengths = [...bytesOf(cells)].map((x) => (x === NOT_FINITE ? NaN : x / ZERO - 1));
  const canvas = heatMap(strengths, columns, `A heat map of shape ${shapeText(shape)}`);
  const side = Math.min(14, 208 / columns);
  canvas.style.width = `${Math.max(40, side * columns)}px`;
  canvas.style.height = `${Math.max(14, Math.min(84, side * canvas.height))}px`;
  if (strengths.length < sizeOf(shape)) {
    canvas.title = "A cell stands for several numbers, and shows the largest, ignoring sign.";
  }
  if (!range.length) return canvas; // it has no finite number
  const scale = Math.max(...range.map(Math.abs)) || 1;
  const [low, high] = range.map((x) => {
    return el("span", { class: "swatch", style: tint(x / scale) }, rounded(x, 3));
  });
  return [canvas, el("p", { class: "hint" }, low, " to ", high, `, norm ${rounded(norm, 3)}`)];
}
