// Draws each array, with the part that one program touches over those that the others do.

function shape(tag, attributes, ...children) {
  const element = document.createElementNS(document.getElementById("drawing").namespaceURI, tag);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children);
  return element;
}

const outline = boxes => boxes.map(([x, y, width, height]) => `M${x} ${y}h${width}v${height}h${-width}z`).join("");

function arrayView(array, programs, choose) {
  const touchesOf = program => program.touched.filter(each => each.array === array.position);
  const columns = array.shape.at(-1);
  const [down, across] = [array.rows / array.cell[0], columns / array.cell[1]];
  const others = programs.map((program, at) => {
    const path = shape("path", { class: "other", d: outline(touchesOf(program).flatMap(each => each.boxes)), "data-program": at });
    path.onclick = () => choose(at);
    return path;
  });
  const chosen = shape("g", { class: "chosen" });
  const height = array.rows === 1 ? 28 : Math.max(70, Math.min(240, (240 * array.rows) / columns));
  const drawn = shape("svg", {
    viewBox: `0 0 ${across || 1} ${down || 1}`, preserveAspectRatio: "none", style: `height: ${height}px`, role: "img",
    "aria-label": `The parts of ${array.name} that programs touch`,
  }, ...others, chosen);
  const last = array.shape.length - 1;
  const axis = (style, title, size) => make(`div.ruler.${style}`, {}, make("span", {}, 0), make("span", {}, title), make("span", {}, size));
  const readout = make("p.readout");
  const isCoarse = array.cell.some(size => size > 1);
  const element = make("div.array", { "data-name": array.name },
    make("p", {}, make("code", {}, array.name), make("span.dim", {}, ` ${array.element}[${array.shape.join(", ")}]`)),
    make("div.plot", {},
      array.rows > 1 ? axis("down", last > 1 ? `axes 0 to ${last - 1}` : "rows", array.rows) : make("div"), drawn,
      make("div"), axis("across", last > 1 ? `axis ${last}` : last ? "columns" : "elements", columns)),
    readout, isCoarse && make("p.dim.small", {}, `Drawn in cells of ${array.rows > 1 ? array.cell.join(" × ") : array.cell[1]} elements`));

  function show(program) {
    const touches = touchesOf(program).sort((a, b) => a.writes - b.writes);
    // What is both read and written keeps a blue edge.
    const style = each => (each.writes ? "hue1" : touches.length > 1 ? "hue0 under" : "hue0");
    chosen.replaceChildren(...touches.map(each => shape("path", { class: style(each), d: outline(each.boxes) })));
    readout.replaceChildren(...touches.map(each => {
      const parts = [
        each.bounds.length && `within [${each.bounds.map(pair => pair.join(":")).join(", ")}]`,
        each.between && "in memory that is not the view's own", each.outside && "out of bounds",
      ].filter(Boolean);
      return make(`span.${each.outside ? "bad" : ""}`, {}, `${each.writes ? "writes" : "reads"} ${parts.join(", and ")}`);
    }), touches.length ? "" : "does not touch it");
    drawn.classList.toggle("overrun", touches.some(each => each.outside));
  }
  return [element, show];
}

function programsView({ programs, arrays }) {
  const views = arrays.map(array => arrayView(array, programs, choose));
  const axes = Math.max(state.kernel.grid.findLastIndex(extent => extent > 1), 0) + 1;
  const slider = make("input", { type: "range", min: 0, max: programs.length - 1, "aria-label": "Program", "data-focus": "program" });
  const label = make("output");
  function choose(at) {
    const { id } = programs[at];
    slider.value = at;
    label.textContent = axes > 1 ? `Program (${id.slice(0, axes).join(", ")})` : `Program ${id[0]}`;
    slider.setAttribute("aria-valuetext", label.textContent);
    for (const [, show] of views) show(programs[at]);
  }
  slider.oninput = () => choose(Number(slider.value));
  choose(Math.max(programs.findIndex(program => program.touched.some(each => each.outside)), 0));
  return [make("div.chooser", {}, label, programs.length > 1 && slider), make("div.arrays", {}, views.map(([element]) => element))];
}
