// The model's view. Every section follows one chosen position of the output.

const { layers, gradients } = data; // layers[layer][position] is a list of [token, probability]
const length = tokens[outputSide].length;
const SIDE_NAMES = { source: "Source", read: tokens.source ? "Written so far" : "Text" };

chosen.layer = layers.length - 1;

function tokenRow(name, side, id, chips) {
  const label = tokens.source ? el("span", { class: "hint" }, name) : false;
  return el("div", { class: "tokens", id, dir: direction(side) }, label, chips);
}

function drawTokens() {
  const outputs = tokenButtons(outputSide, (position) => ({ click: () => choose({ position }) }));
  const sources =
    tokens.source && tokenButtons("source", (source) => ({ click: () => choose({ source }) }));
  fill(
    "tokens",
    sources ? tokenRow("Source", "source", "sources", sources) : false,
    tokenRow(tokens.written ? "Translation" : "Target", outputSide, "outputs", outputs),
    data.cut && el("p", { class: "hint" }, "The translation was cut at the length limit."),
  );
}

function drawLens() {
  const heads = tokens.read.map((token) => el("th", {}, code(spelt(token))));
  const rows = layers.map((positions, layer) => {
    const cells = positions.map(([[token, p]], position) => {
      const look = { class: "token", style: tint(p), title: percent(p) };
      const click = () => choose({ position, layer });
      return el("td", {}, button({ ...look, click }, spelt(token)));
    });
    return el("tr", {}, el("th", { scope: "row" }, `Layer ${layer + 1}`), cells);
  });
  fill("lens", el("tr", {}, el("th", { scope: "row" }, "After"), heads), rows);
  byId("lens").parentElement.dir = direction("read");
}

function showNext() {
  const { position, layer } = chosen;
  const who = layer === layers.length - 1 ? "the model expects:" : `layer ${layer + 1} would say:`;
  fill("next-about", "After ", code(spelt(tokens.read[position])), `, ${who}`);
  const bars = layers[layer][position].map(([token, p]) => [
    el("span", { class: "token" }, spelt(token)),
    el("div", { class: "bar", style: `width: ${percent(p)}` }),
    code(percent(p)),
  ]);
  fill("next", bars);
  reveal(byId("lens").parentElement, press("lens", layer * length + position));
}

function showGradient() {
  const { position } = chosen;
  const sides = Object.keys(gradients).map((side) => [side, gradients[side][position]]);
  const scale = Math.max(
    ...sides.flatMap(([, norms]) => norms.map(Number).filter(Number.isFinite)),
  );
  const rows = sides.map(([side, norms]) => {
    const chips = norms.map((norm, i) => {
      const isLater = side === "read" && i > position && Number(norm) === 0;
      return litToken(tokens[side][i], norm / scale || 0, rounded(norm, 2), isLater);
    });
    return tokenRow(SIDE_NAMES[side], side, `gradient-${side}`, chips);
  });
  const output = code(spelt(data.chosen[position]));
  const how = "Each number is the norm of the gradient of its log-probability, with respect to";
  fill(
    "gradient-about",
    ["Which tokens matter most to the choice of ", output, "? "],
    el("span", { class: "hint" }, `${how} one token’s embedding.`),
  );
  fill("gradient-tokens", rows);
}

function choose(change) {
  Object.assign(chosen, change);
  chosen.position = clamped(chosen.position, length);
  chosen.layer = clamped(chosen.layer, layers.length);
  chosen.source = clamped(chosen.source, tokens.source?.length ?? 1);
  const output = press("outputs", chosen.position);
  const source = tokens.source && press("sources", chosen.source);
  reveal(byId("tokens"), "source" in change ? source : output);
  if ("source" in change) follow("source", choose);
  if ("position" in change) follow("position", choose);
  showNext();
  if (!byId("attention").hidden) lightKeys();
  if (!byId("gradient").hidden) showGradient();
}

/** A phone hides its scroll bars, so a note under a pane says when it has more to show. */
function noteScrolling(pane) {
  const note = el("p", { class: "hint more" });
  pane.after(note);
  const update = () => {
    const down = pane.scrollHeight > pane.clientHeight + 1 ? "↕" : "";
    const sideways = pane.scrollWidth > pane.clientWidth + 1 ? "↔" : "";
    note.textContent = `${down}${sideways} Scroll for more`;
    note.hidden = !down && !sideways;
  };
  const observer = new ResizeObserver(() => requestAnimationFrame(update));
  for (const element of [pane, ...pane.children]) observer.observe(element);
  update();
}

byId("attention").hidden = !data.attention.length;
byId("gradient").hidden = !Object.values(gradients).some((rows) => rows.length);
fill("model", data.model);
drawTokens();
drawLens();
if (data.attention.length) setUpAttention(choose);
const across = (side, move) => {
  const right = data.leftward[side] ? -1 : 1;
  return { ArrowLeft: () => move(-right), ArrowRight: () => move(right) };
};
onKeys(
  document,
  across(outputSide, (step) => choose({ position: chosen.position + step })),
);
if (tokens.source) {
  onKeys(
    byId("sources"),
    across("source", (step) => choose({ source: chosen.source + step })),
  );
}
onKeys(byId("lens"), {
  ArrowUp: () => choose({ layer: chosen.layer - 1 }),
  ArrowDown: () => choose({ layer: chosen.layer + 1 }),
});
// The browser does not know that the header covers a part of the page.
document.querySelector("main").addEventListener("focusin", ({ target }) => {
  if (target.matches(":focus-visible")) queueMicrotask(() => bringIntoView(target));
});
document.querySelectorAll("#tokens, .scrolls").forEach(noteScrolling);
choose({});
