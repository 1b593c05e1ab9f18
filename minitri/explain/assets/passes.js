// The view of the passes: a list that can be searched, and one pass with what it did.

const MODES = ["One column", "Side by side", "Whole IR"];
const matters = step => Boolean(step.changed || step.error || step.remarks.length || step.instead || step.name === "ptx");
const milliseconds = step => `${step.milliseconds.toFixed(step.milliseconds < 10 ? 1 : 0)} ms`;
const failure = step => make("div.notice.error", { role: "alert" }, prose(`The compilation failed in \`${step.name}\`.`), make("pre", {}, step.error));

function stepButton(step, number) {
  return make(`button.${step.error ? "failed" : ""}`, { "aria-current": number === state.step, onclick: () => go({ step: number }) },
    make("span.title", {}, step.title), make("span.name", {}, step.name), make("span.time", {}, milliseconds(step)));
}

function allSteps(steps) {
  const items = [];
  steps.forEach((step, number) => {
    if (matters(step)) return items.push(stepButton(step, number));
    if (items.at(-1)?.tagName !== "DETAILS") items.push(make("details", {}, make("summary")));
    const folded = items.at(-1);
    folded.append(stepButton(step, number));
    folded.open ||= number === state.step;
    folded.firstChild.textContent = `${folded.children.length - 1} changed nothing`;
  });
  return items;
}

/** Those that are called so, and then those that speak of it. */
function stepsFound(steps, query) {
  const spelt = text => text.toLowerCase().replace(/iz/g, "is");  // "specialize" finds "specialisation"
  const has = text => spelt(query).split(/\s+/).every(word => spelt(text).includes(word));
  const named = steps.filter(step => has(`${step.name} ${step.title}`));
  const others = steps.filter(step => !named.includes(step) && has(step.explanation + step.remarks.map(each => each[1])));
  const buttons = some => some.map(step => stepButton(step, steps.indexOf(step)));
  const note = others.length ? "Passes that mention it" : !named.length && "No pass mentions that.";
  return [...buttons(named), ...(note ? [make("p.dim", {}, note)] : []), ...buttons(others)];
}

function stepList(kernel) {
  const list = make("div.steps", { "data-focus": "steps" });
  const fill = () => list.replaceChildren(...(state.query.trim() ? stepsFound(kernel.steps, state.query.trim()) : allSteps(kernel.steps)));
  const search = make("input", {
    id: "search", type: "search", placeholder: "Search the passes (/)", "aria-label": "Search the passes", value: state.query,
    "data-focus": "search",
    oninput: () => {
      state.query = search.value;
      fill();
    },
    onkeydown: event => {
      const first = list.querySelector("button");
      if (!first || !["Enter", "ArrowDown"].includes(event.key)) return;
      event.preventDefault();
      first.focus();
      if (event.key === "Enter") first.click();
    },
  });
  fill();
  return make("nav.passes", { "aria-label": "Passes" }, search, list);
}

/** On a narrow screen the list takes the place of the pass until one is chosen. */
function openStepList() {
  document.querySelector(".passes").classList.add("open");
  document.getElementById("search").focus({ preventScroll: true });
}

/** A docstring: a title and a first sentence, paragraphs, and indented examples. */
function explanation({ title, explanation }) {
  const text = explanation.startsWith(`${title}: `) ? explanation.slice(title.length + 2).replace(/^./, c => c.toUpperCase()) : explanation;
  return text.split(/\n\n+/).map((paragraph, at) => (paragraph.startsWith("    ")
    ? [make("p.dim", {}, "An example, which is not from this kernel:"), make("pre", {}, paragraph.replace(/^ {4}/gm, ""))]
    : make(`p.prose.${at ? "" : "lead"}`, {}, prose(paragraph).flatMap(part => (part.split?.(/(?<!\S)\*(\w[\w ]*)\*/) ?? [part])
      .map((piece, odd) => (odd % 2 ? make("em", {}, piece) : piece))))));
}

function linkToStep(kernel, step, selection = {}) {
  const onclick = event => {
    event.stopPropagation();
    go({ view: "Passes", step, query: "", ...selection });
  };
  return make("button.link", { onclick }, `${kernel.steps[step].title} →`);
}

function passesView(kernel) {
  const step = kernel.steps[state.step];
  const remark = ([applied, message, place]) => make("button.remark", pointing(place),
    make(`span.badge.${applied ? "" : "warn"}`, {}, applied ? "did" : "declined"),
    make("span.what", {}, prose(message)), make("span.where", {}, whereIs(kernel, place)));
  const isPTX = step.name === "ptx" && !step.error;
  const hasDiff = step.changed && state.step > 0;
  const showsDiff = hasDiff && state.mode !== "Whole IR";
  const lines = isPTX ? kernel.ptx.map(line => lineOf(line, "ptx")) : showsDiff ? changes(kernel, state.step) : wholeIR(kernel, state.step);
  const heading = isPTX ? "The PTX" : step.error ? "The IR that it was given" : showsDiff ? "What changed" : "The IR";
  const mode = name => make("button", { "aria-pressed": name === state.mode, onclick: () => go({ mode: name }) }, name);
  const turn = (direction, label, sign) => make("button", { "aria-label": label, title: label, "data-focus": label, onclick: () => stepBy(direction) }, sign);
  const [lead, ...about] = explanation(step);
  const inGeneral = make("details.about", { open: state.isAboutOpen ? "" : null, ontoggle: () => (state.isAboutOpen = inGeneral.open) },
    make("summary", { "data-focus": "about" }, "What it does in general"), about);
  const head = make("div.head", {},
    make("div.named", {}, make("h1", {}, step.title),
      make("p.dim", {}, make("code", {}, step.name), ` step ${state.step + 1} of ${kernel.steps.length}, ${milliseconds(step)}`)),
    make("button.narrow", { onclick: openStepList }, "All"), turn(-1, "The previous pass (k)", "‹"), turn(1, "The next pass (j)", "›"),
    make("p", { id: "following" }));
  const instead = kernel.steps.findIndex(each => each.name === step.instead);
  return [stepList(kernel), make("section.pass", {}, head, scroller(
    lead, step.error && failure(step),
    step.outcome && make("p.outcome", {}, make("b", {}, "In this kernel: "), prose(step.outcome), " ", instead >= 0 && linkToStep(kernel, instead)),
    about.length ? inGeneral : [],
    step.remarks.length ? [make("h2", {}, "Remarks"), make("div.card", {}, step.remarks.map(remark))] : [],
    lines.length ? [
      make("div.bar", { "data-focus": "modes" }, make("h2", {}, heading), hasDiff ? MODES.map(mode) : []), showsDiff && diffLegend(),
      make(`div.card.${showsDiff && state.mode === "Side by side" ? "wide" : ""}`, {}, listing(lines, isPTX ? "PTX" : "IR")),
    ] : []))];
}
