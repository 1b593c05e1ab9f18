// Lines of source, IR, PTX and SASS, and the selection that lights up the same thing in each.

const kernels = JSON.parse(document.getElementById("data").textContent);
const NOWHERE = -1;
const CHUNK = 80;
const state = {
  kernel: null, view: "Summary", step: 0, mode: "One column", stage: "IR", query: "", isAboutOpen: true,
  row: null, place: null, value: null,  // the value has its name, and the step in whose IR it was chosen
};

/** Children that are strings become text nodes, so nothing of the user's is ever parsed as markup. */
function make(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(properties)) {
    if (typeof value === "function") element[key] = value;
    else if (value !== null && value !== undefined) element.setAttribute(key, value);
  }
  element.append(...children.flat(2).filter(child => child || child === 0));
  return element;
}

/** Text in which `backticks` mark code. */
const prose = text => text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? make("code", {}, part) : part));
const counted = (number, noun, nouns = noun + "s") => `${number} ${number === 1 ? noun : nouns}`;

const STRING = /'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"/;
const NUMBER = /\b(?:0x[\da-f]+|\d[\d.]*(?:e[-+]?\d+)?)\b/;
const grammar = parts => new RegExp(Object.entries(parts).map(([name, part]) => `(?<${name}>${part.source})`).join("|"), "gu");
const GRAMMARS = {
  python: grammar({
    comment: /#.*|""".*/, string: STRING, number: NUMBER, type: /\btl\.\w+/,
    word: /\b(?:def|for|in|if|elif|else|while|return|and|or|not|is|assert|with|True|False|None)\b/,
  }),
  ir: grammar({
    string: STRING, value: VALUE, word: /(?<=^ *(?:%[^=]* = )?)[a-z_]+/,
    type: /#\d+|\b(?:shared )?(?:[iuf]\d+|bf16|e\dm\d)\b(?:\[[\d, ]*\])?/, number: NUMBER,
  }),
  ptx: grammar({ comment: /\/\/.*/, word: /(?<=^ *(?:@\S+ )?)[a-z.][\w.:]*/, type: /\$\w+/ }),
  sass: grammar({ comment: /^[\da-f]{4,}/, word: /(?<=^\w+  (?:@\S+ )?)[A-Z][\w.]*/, type: /\.L\w+/ }),
};

/** `words` are the stretches that a pass changed, as [start, stop]. None begins or ends inside a value's name. */
function coloured(text, language, words = []) {
  const tokens = [];
  let done = 0;
  for (const match of text.matchAll(GRAMMARS[language])) {
    const style = Object.keys(match.groups).find(name => match.groups[name] !== undefined);
    tokens.push([done, match.index, ""], [match.index, (done = match.index + match[0].length), style]);
  }
  tokens.push([done, text.length, ""]);
  // Python counted the offsets in characters, of which one may take two of JavaScript's units.
  const edges = words.flat().map(offset => [...text].slice(0, offset).join("").length);
  return tokens.flatMap(([start, stop, style]) => {
    const cuts = [start, ...edges.filter(edge => start < edge && edge < stop), stop];
    return cuts.slice(1).map((end, at) => {
      const isChanged = edges.findLastIndex(edge => edge <= cuts[at]) % 2 === 0;
      if (!style && !isChanged) return text.slice(cuts[at], end);
      const span = document.createElement("span");
      span.className = isChanged ? `${style} edit` : style;
      span.textContent = text.slice(cuts[at], end);
      return span;
    });
  });
}

/** A line that wraps goes on a little to the right of where it began. */
function lineOf([text, place], language, mark = null, kind = "", words = []) {
  const line = make(`div.line.${kind}`, { "data-place": place, "data-mark": mark }, coloured(text, language, words));
  const margin = mark === null ? 0 : language === "python" ? 5.5 : 2.5;
  line.style.setProperty("--hang", `min(${margin + Math.min(text.search(/\S|$/), 16) + 4}ch, 35cqw)`);
  return line;
}

/** A button that stands for some lines, which are drawn only when it is pressed. */
function fold(label, draw, style = "") {
  const onclick = ({ target }) => {
    target.closest(".listing").focus({ preventScroll: true });
    target.replaceWith(...draw());
    light();
  };
  return make(`button.gap.${style}`, { onclick }, `⋯ ${label}`);
}

/** Cuts a list where the key changes, and gives each run with its key. */
function runsOf(items, keyOf) {
  const runs = [];
  items.forEach((item, at) => {
    const key = keyOf(item, at);
    if (runs.length && runs.at(-1)[0] === key) runs.at(-1)[1].push(item);
    else runs.push([key, [item]]);
  });
  return runs;
}

function listing(lines, label) {
  const element = make("div.listing", { tabindex: 0, role: "group", "aria-label": label, "data-focus": label, onkeydown: moveInListing });
  for (let first = 0; first < lines.length; first += CHUNK) {
    const some = lines.slice(first, first + CHUNK);
    element.append(make("div.chunk", { style: `contain-intrinsic-height: auto ${18 * some.length}px` }, some));
  }
  element.onclick = event => {
    const line = event.target.closest(".line");
    if (line && getSelection().isCollapsed) choose(line, event.target.closest(".value"));
  };
  return element;
}

const pane = (title, note, content) => make("section.pane", {}, make("h3", {}, title, make("span.dim", {}, note)), content);

function sourcePane({ rows, places, failedAt, findings }) {
  const faults = [failedAt, ...findings.filter(each => each.section === "fault").map(each => each.location)];
  const failed = faults.flatMap(place => places[place]?.rows ?? []);
  const lines = rows.flatMap(([file, number, text], row) => {
    const line = lineOf([text, null], "python", number, failed.includes(row) ? "failed" : "");
    line.dataset.row = row;
    const [fileBefore, numberBefore] = rows[row - 1] ?? [file, number - 1];
    return fileBefore === file && numberBefore === number - 1 ? [line] : [make("div.gap", {}, file), line];
  });
  return pane("Source", rows[0]?.[0] ?? "", listing(lines, "Source"));
}

// The selection is a row of the source or a place within one, and perhaps a value of the IR.

function choose(line, value = null) {
  for (const old of document.querySelectorAll(".current")) old.classList.remove("current");
  line.classList.add("current");
  const from = line.closest(".listing");
  if (line.dataset.row) return select({ row: Number(line.dataset.row) }, from);
  if (!value) return select({ place: Number(line.dataset.place) }, from);
  const step = shownStep() - line.classList.contains("old");
  const name = value.textContent;
  select({ place: definitionsAfter(state.kernel, step).get(numberOf(name))?.place, value: { name, step } }, from);
}

function select({ row = null, place = null, value = null }, from = null) {
  Object.assign(state, { row, place: place === NOWHERE ? null : place, value });
  light();
  for (const each of document.querySelectorAll(".listing")) if (each !== from) reveal(each);
  writeAddress();
}

const chosenRow = () => state.kernel.places[state.place]?.rows[0] ?? state.row;
const litPlaces = () => state.kernel.places.map((place, number) => (state.place === null ? place.rows.includes(state.row) : number === state.place));

function light() {
  const { rows, places } = state.kernel;
  const chosen = places[state.place];
  const [isLit, followed] = [litPlaces(), followedNow()];
  for (const element of document.querySelectorAll("#view [data-place]")) {
    element.classList.toggle("lit", Boolean(isLit[element.dataset.place]));
  }
  for (const element of document.querySelectorAll(".value")) {
    element.classList.toggle("lit", followed.has(numberOf(element.textContent)));
  }
  document.getElementById("following")?.replaceChildren(
    ...(state.value ? [...prose(fateOfValue()), " ", make("button.link", { onclick: () => select({}) }, "Stop")] : []));
  for (const line of document.querySelectorAll("#source .line")) {
    const row = Number(line.dataset.row);
    line.classList.toggle("lit", chosen ? chosen.rows.includes(row) : row === state.row);
    const text = rows[row][2];
    if (row === chosen?.rows[0] && chosen.end > chosen.start) {
      const [before, within, after] = [text.slice(0, chosen.start), text.slice(chosen.start, chosen.end), text.slice(chosen.end)];
      line.replaceChildren(...coloured(before, "python"), make("mark", {}, within), ...coloured(after, "python"));
    } else if (line.querySelector("mark")) {
      line.replaceChildren(...coloured(text, "python"));
    }
  }
  const row = rows[chosenRow()];
  const counts = [...document.querySelectorAll("#view .listing")].map(
    each => `${each.querySelectorAll(".line.lit").length} of ${each.getAttribute("aria-label")}`);
  const what = [state.value?.name, row && `${row[0]}:${row[1]}`].filter(Boolean).join(" from ");
  document.getElementById("status").textContent = what
    ? what + (row && counts.length ? `, lines: ${counts.join(", ")}` : "")
    : "Click a line or a value to follow it";
}

const scrollerOf = element => element.closest(".pane > .listing, .scroll, .steps");

/** Scrolls that one listing, and never the notebook that the page may be in. */
function bringIntoView(line) {
  const scroller = scrollerOf(line);
  line.closest(".chunk")?.style.setProperty("content-visibility", "visible");
  for (let attempt = 0; attempt < 2; attempt++) {  // a chunk's true height is known only once it is near
    const [frame, box] = [scroller.getBoundingClientRect(), line.getBoundingClientRect()];
    if (box.top < frame.top || box.bottom > frame.bottom) scroller.scrollTop += box.top - frame.top - frame.height / 3;
  }
}

/** Where a followed value is defined, after the pass if it still is; else the first line that is lit. */
function reveal(element) {
  const uses = [...element.querySelectorAll(".value.lit")];
  const defining = uses.filter(value => definedBy(value.closest(".line").textContent).includes(value.textContent));
  const best = defining.find(value => !value.closest(".old")) ?? defining[0] ?? uses[0];
  const line = (best ?? element.querySelector("mark") ?? element.querySelector(".lit"))?.closest(".line");
  if (line) bringIntoView(line);
}

function nextLit() {
  for (const element of document.querySelectorAll("#view .listing")) {
    const [lit, frame] = [[...element.querySelectorAll(".line.lit")], scrollerOf(element).getBoundingClientRect()];
    if (lit.length) bringIntoView(lit.find(line => line.getBoundingClientRect().bottom > frame.bottom) ?? lit[0]);
  }
}

function moveInListing(event) {
  const lines = [...event.currentTarget.querySelectorAll(".line[data-place], .line[data-row]")];
  const current = event.currentTarget.querySelector(".current");
  const distance = { ArrowDown: 1, ArrowUp: -1, PageDown: 20, PageUp: -20, Home: -lines.length, End: lines.length }[event.key];
  if (distance && lines.length) {
    const from = lines.indexOf(current ?? event.currentTarget.querySelector(".line.lit"));
    const line = lines[Math.max(0, Math.min(lines.length - 1, from + distance))];
    choose(line);
    bringIntoView(line);
    event.preventDefault();
  } else if (event.key === "v" && current && !event.ctrlKey && !event.metaKey) {
    const values = [...current.querySelectorAll(".value")];
    const at = values.findLastIndex(value => value.textContent === state.value?.name);
    choose(current, values[(at + 1) % values.length]);
  }
}
