// Lines of source, IR, PTX and SASS, and the selection that lights up the same thing in each.

const kernels = JSON.parse(document.getElementById("data").textContent);
const NOWHERE = -1;
const CHUNK = 80;
const state = { kernel: null, view: "Summary", step: 0, mode: "One column", row: null, place: null, value: null };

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
const grammar = parts => new RegExp(Object.entries(parts).map(([name, part]) => `(?<${name}>${part.source})`).join("|"), "g");
const GRAMMARS = {
  python: grammar({
    comment: /#.*|""".*/, string: STRING, number: NUMBER, type: /\btl\.\w+/,
    word: /\b(?:def|for|in|if|elif|else|while|return|and|or|not|is|assert|with|True|False|None)\b/,
  }),
  ir: grammar({
    string: STRING, value: /%[\w.$]+/, word: /(?<=^ *(?:%[^=]* = )?)[a-z_]+/,
    type: /#\d+|\b(?:shared )?(?:[iuf]\d+|bf16|e\dm\d)\b(?:\[[\d, ]*\])?/, number: NUMBER,
  }),
  ptx: grammar({ comment: /\/\/.*/, word: /(?<=^ *(?:@\S+ )?)[a-z.][\w.:]*/, type: /\$\w+/ }),
  sass: grammar({ comment: /^[\da-f]{4,}/, word: /(?<=^\w+  (?:@\S+ )?)[A-Z][\w.]*/, type: /\.L\w+/ }),
};

function coloured(text, language) {
  const parts = [];
  let done = 0;
  for (const match of text.matchAll(GRAMMARS[language])) {
    const span = document.createElement("span");
    span.className = Object.keys(match.groups).find(name => match.groups[name] !== undefined);
    span.textContent = match[0];
    parts.push(text.slice(done, match.index), span);
    done = match.index + match[0].length;
  }
  return [...parts, text.slice(done)];
}

/** A line that wraps goes on a little to the right of where it began. */
function lineOf([text, place], language, mark = null, kind = "") {
  const line = make(`div.line.${kind}`, { "data-place": place, "data-mark": mark }, coloured(text, language));
  const margin = mark === null ? 0 : language === "python" ? 5.5 : 2;
  line.style.setProperty("--hang", `${margin + Math.min(text.search(/\S|$/), 16) + 4}ch`);
  return line;
}

function listing(lines, label) {
  const element = make("div.listing", { tabindex: 0, role: "group", "aria-label": label, onkeydown: moveInListing });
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

function sourcePane({ rows, places, failedAt }) {
  const failed = places[failedAt]?.rows ?? [];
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
  select({ place: value ? placeOfValue(value.textContent) : Number(line.dataset.place), value: value?.textContent }, from);
}

/** Where the op that defines a value came from. */
function placeOfValue(name) {
  const defines = ([text]) => {
    const results = /^ *(%[^=]*) = /.exec(text)?.[1].split(", ") ?? [];
    return results.includes(name) || text.includes(`${name}: `);
  };
  return state.kernel.lines.findLast(defines)?.[1] ?? NOWHERE;
}

function select({ row = null, place = null, value = null }, from = null) {
  Object.assign(state, { row, place: place === NOWHERE ? null : place, value });
  light();
  for (const each of document.querySelectorAll(".listing")) if (each !== from) reveal(each);
}

function light() {
  const { rows, places } = state.kernel;
  const chosen = places[state.place];
  const isLit = places.map((place, number) => (chosen ? number === state.place : place.rows.includes(state.row)));
  for (const element of document.querySelectorAll("#view [data-place]")) {
    element.classList.toggle("lit", Boolean(isLit[element.dataset.place]));
  }
  for (const element of document.querySelectorAll(".value")) {
    element.classList.toggle("lit", element.textContent === state.value);
  }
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
  const row = rows[chosen ? chosen.rows[0] : state.row];
  const counts = [...document.querySelectorAll("#view .listing")].map(
    each => `${each.querySelectorAll(".line.lit").length} of ${each.getAttribute("aria-label")}`);
  const what = [state.value, row && `${row[0]}:${row[1]}`].filter(Boolean).join(" from ");
  document.getElementById("status").textContent = what
    ? what + (row && counts.length ? `, lines: ${counts.join(", ")}` : "")
    : "Click a line or a value to follow it";
}

const scrollerOf = element => element.closest(".pane > .listing, .scroll");

/** Scrolls that one listing, and never the notebook that the page may be in. */
function bringIntoView(line) {
  const scroller = scrollerOf(line);
  for (let attempt = 0; attempt < 2; attempt++) {  // a chunk's true height is known only once it is near
    const [frame, box] = [scroller.getBoundingClientRect(), line.getBoundingClientRect()];
    if (box.top < frame.top || box.bottom > frame.bottom) scroller.scrollTop += box.top - frame.top - frame.height / 3;
  }
}

function reveal(element) {
  const line = (element.querySelector("mark") ?? element.querySelector(".lit"))?.closest(".line");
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
    choose(current, values[(values.findLastIndex(value => value.classList.contains("lit")) + 1) % values.length]);
  }
}
