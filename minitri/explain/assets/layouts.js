// Draws a layout from its bases: the whole block by warp, and a window on it with each element's thread.

const HUES = [215, 28, 145, 340, 265, 52, 182, 5];
const isDark = () => (document.documentElement.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";

/** Each bit of an element's index is the basis of one bit of the register, the lane or the warp. */
const bitsThatGive = (bases, index) => bases.reduce((sum, basis, bit) => sum + (index & basis ? 1 << bit : 0), 0);

function sizedCanvas(width, height, properties = {}) {
  const scale = Math.max(devicePixelRatio, 2);
  const canvas = make("canvas", { width: width * scale, height: height * scale, style: `width: ${width}px`, ...properties });
  const pen = canvas.getContext("2d");
  pen.scale(scale, scale);
  return [canvas, pen];
}

function layoutView({ shape, registers, lanes, warps }) {
  const size = shape.reduce((a, b) => a * b);
  // A long vector is folded into rows, and axes before the last two are stacked.
  const columns = shape.length > 1 && shape.at(-1) > 1 ? shape.at(-1) : Math.min(size, size > 4096 ? 256 : 64);
  const rows = size / columns;
  const holder = index => ({
    register: bitsThatGive(registers, index), lane: bitsThatGive(lanes, index), warp: bitsThatGive(warps, index),
  });
  const threadOf = index => holder(index).warp * 32 + holder(index).lane;
  let dark, ink, background;
  const colour = (index, byLane) => {
    const { lane, warp } = holder(index);
    const shade = byLane && (lane ^ (lane >> 2)) & 1 ? 0 : 7;
    return `hsl(${HUES[warp % 8]} ${dark ? `42% ${34 + shade}%` : `72% ${84 - shade}%`})`;
  };

  const scale = Math.min(256 / columns, 256 / rows, 8);
  const [tall, wide, cell] = [Math.min(rows, 16), Math.min(columns, innerWidth < 520 ? 8 : 16), [25, 16]];
  const [whole, wholePen] = sizedCanvas(Math.max(columns * scale, 2), Math.max(rows * scale, 2), { "aria-hidden": true });
  const [near, nearPen] = sizedCanvas(wide * cell[0], tall * cell[1], {
    tabindex: 0, role: "img", "aria-label": "The thread that holds each element. Arrow keys move among them.",
  });
  const readout = make("p.readout", { "aria-live": "polite" });
  const ruler = style => make(`div.ruler.${style}`, {}, make("span"), make("span", {}, style === "down" ? "row" : "column"), make("span"));
  const [nearRulers, wholeRulers] = [0, 1].map(() => [ruler("down"), ruler("across")]);
  const mark = (rulers, ...ends) => rulers.forEach((each, at) => ([each.firstChild.textContent, each.lastChild.textContent] = ends[at]));
  mark(wholeRulers, [0, rows - 1], [0, columns - 1]);

  function repaint() {
    dark = isDark();
    ink = dark ? "#e3e5ea" : "#1f2328";
    const sample = Math.max(1, 1 / scale);
    for (let row = 0; row < rows; row += sample) {
      for (let column = 0; column < columns; column += sample) {
        wholePen.fillStyle = colour(row * columns + column);
        wholePen.fillRect(column * scale, row * scale, scale * sample, scale * sample);
      }
    }
    background = wholePen.getImageData(0, 0, whole.width, whole.height);
    show(atRow, atColumn);
  }
  let [atRow, atColumn] = [0, 0];
  const corner = () => [atRow - (atRow % tall), atColumn - (atColumn % wide)];

  function show(row, column) {
    [atRow, atColumn] = [Math.max(0, Math.min(rows - 1, row)), Math.max(0, Math.min(columns - 1, column))];
    const index = atRow * columns + atColumn;
    const [top, left] = corner();
    mark(nearRulers, [top, top + tall - 1], [left, left + wide - 1]);
    const thread = threadOf(index);
    wholePen.putImageData(background, 0, 0);
    wholePen.fillStyle = wholePen.strokeStyle = nearPen.strokeStyle = ink;
    const first = registers.reduce((rest, basis) => rest & ~basis, index);
    for (const held of registers.reduce((all, basis) => [...all, ...all.map(each => each | basis)], [first])) {
      wholePen.fillRect((held % columns) * scale, Math.floor(held / columns) * scale, Math.max(scale, 1), Math.max(scale, 1));
    }
    wholePen.strokeRect(left * scale + 0.5, top * scale + 0.5, wide * scale - 1, tall * scale - 1);
    nearPen.clearRect(0, 0, near.width, near.height);
    Object.assign(nearPen, { font: "10.5px system-ui, sans-serif", textAlign: "center", textBaseline: "middle" });
    for (let y = 0; y < tall; y++) {
      for (let x = 0; x < wide; x++) {
        const here = (top + y) * columns + left + x;
        const isSame = threadOf(here) === thread;
        nearPen.fillStyle = isSame ? ink : colour(here, true);
        nearPen.fillRect(x * cell[0], y * cell[1], cell[0] - 1, cell[1] - 1);
        nearPen.fillStyle = isSame ? (dark ? "#14161b" : "#fff") : ink;
        nearPen.fillText(threadOf(here), (x + 0.5) * cell[0], (y + 0.5) * cell[1]);
      }
    }
    nearPen.strokeStyle = "#e5484d";
    nearPen.strokeRect((atColumn - left) * cell[0] + 0.5, (atRow - top) * cell[1] + 0.5, cell[0] - 1, cell[1] - 2);
    const position = shape.map((extent, axis) => Math.floor(index / shape.slice(axis + 1).reduce((a, b) => a * b, 1)) % extent);
    const { register, lane, warp } = holder(index);
    readout.textContent = `[${position.join(", ")}] is in register ${register} of thread ${thread}: warp ${warp}, lane ${lane}`;
  }

  const pointed = (event, down, across) => [
    Math.min(down - 1, Math.max(0, Math.floor((event.offsetY / event.target.clientHeight) * down))),
    Math.min(across - 1, Math.max(0, Math.floor((event.offsetX / event.target.clientWidth) * across))),
  ];
  whole.onpointerdown = whole.onpointermove = event => show(...pointed(event, rows, columns));
  near.onpointerdown = near.onpointermove = event => show(...pointed(event, tall, wide).map((offset, axis) => offset + corner()[axis]));
  near.onkeydown = event => {
    const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
    if (!step) return;
    show(atRow + step[0], atColumn + step[1]);
    event.preventDefault();
  };
  repaint();
  const folded = columns === shape.at(-1) ? "" : `, in rows of ${columns}`;
  const labelled = (label, canvas, [down, across]) => make("div", {},
    make("p.dim", {}, label), make("div.plot", {}, rows > 1 ? down : make("div"), canvas, make("div"), across));
  const holders = [...Array(Math.min(1 << warps.length, 8)).keys()].filter(warp => warps.every((basis, bit) => basis || !(warp >> bit & 1)));
  const keys = holders.map(warp => [`hue${warp}`, `warp ${warp}${warps.length > 3 ? `, ${warp + 8}…` : ""}`]);
  return [
    make("div.views", { repaint },
      labelled("Close up: each element's thread", near, nearRulers),
      labelled(`The whole block${folded}, with the close-up framed`, whole, wholeRulers)),
    readout, legendOf([...keys, ["ink", "held by the thread that you point at"]]),
  ];
}
