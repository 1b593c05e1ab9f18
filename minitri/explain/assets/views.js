// The four views of a kernel.

/** The lines after a step, as numbers in the kernel's pool. Each step stores only its edits to the one before. */
function linesAfter(kernel, number) {
  const step = kernel.steps[number];
  if (!step) return [];
  step.after ??= step.edits.reduceRight(
    (lines, [start, stop, fresh]) => [...lines.slice(0, start), ...fresh, ...lines.slice(stop)], linesAfter(kernel, number - 1));
  return step.after;
}

function whereIs(kernel, place) {
  const row = kernel.rows[kernel.places[place]?.rows[0]];
  return row ? `line ${row[1]}` : "";
}

const pointing = place => ({ "data-place": place, onclick: () => select({ place }) });
const failure = step => make("div.notice.error", { role: "alert" }, prose(`The compilation failed in \`${step.name}\`.`), make("pre", {}, step.error));

function tiles(used) {
  const tile = (title, figure, share, note, isBad = false) => make(`div.card.tile.${isBad ? "warn" : ""}`, {},
    title, make("b", {}, figure), make("div.meter", {}, make("div", { style: `width: ${Math.min(share, 1) * 100}%` })), note);
  const kilobytes = bytes => (bytes < 1024 ? `${bytes} B` : `${Math.round(bytes / 102.4) / 10} KB`);
  const [producer, consumers] = used.role_registers;
  const registers = producer ? `at launch; then ${producer} for the producer, ${consumers} for consumers` : `for each of ${used.threads} threads`;
  const known = used.registers !== null;
  return make("div.tiles", {},
    tile("Registers", known ? used.registers : "?", used.registers / 255, registers),
    tile("Spills", known ? `${used.spilled} B` : "?", used.spilled / 1024, "for each thread", used.spilled > 0),
    tile("Shared memory", kilobytes(used.shared), used.shared / used.shared_limit, `of ${kilobytes(used.shared_limit)}`),
    tile("Occupancy", `${Math.round(used.occupancy * 100)}%`, used.occupancy,
      `${counted(used.blocks, "block")} at once, limited by ${used.limited_by}`));
}

function summaryView(kernel) {
  const finding = each => make("button.finding", pointing(each.location),
    make(`span.badge.${each.is_good ? "" : "warn"}`, {}, (each.is_good ? "" : "! ") + each.label),
    make("span.what", {}, prose(each.message), each.details.map(text => make("span.dim", {}, prose(text))),
      each.advice && make("span.advice", {}, make("b", {}, "Try: "), prose(each.advice))),
    make("span.where", {}, each.where));
  const sections = Object.entries(kernel.sections).map(([section, title]) => {
    const found = kernel.findings.filter(each => each.section === section);
    return found.length ? [make("h2", {}, title), make("div.card", {}, found.map(finding))] : [];
  });
  const last = kernel.steps.at(-1);
  const notes = [...kernel.notes, kernel.resources?.note].filter(Boolean);
  return make("div.scroll", {},
    make("h1", {}, kernel.name),
    make("p.dim", {}, kernel.configuration + (kernel.grid ? `; a grid of ${kernel.grid.join(" × ")}` : "")),
    last.error && failure(last), kernel.resources && tiles(kernel.resources),
    notes.map(note => make("div.notice", {}, prose(note))), sections);
}

const matters = step => Boolean(step.changed || step.error || step.remarks.length || step.name === "ptx");
const milliseconds = step => `${step.milliseconds.toFixed(step.milliseconds < 10 ? 1 : 0)} ms`;

function stepList(kernel) {
  const list = make("nav.steps", { "aria-label": "Passes" });
  let folded = null;
  kernel.steps.forEach((step, number) => {
    const button = make(`button.${step.error ? "failed" : ""}`,
      { "aria-current": number === state.step, onclick: () => go({ step: number }) }, step.name, make("span", {}, milliseconds(step)));
    if (matters(step)) {
      folded = null;
      return list.append(button);
    }
    folded ??= list.appendChild(make("details", {}, make("summary")));
    folded.append(button);
    folded.open ||= number === state.step;
    folded.firstChild.textContent = `${folded.children.length - 1} changed nothing`;
  });
  return list;
}

/** A docstring: a first sentence, paragraphs, and indented examples. */
function explanation(text) {
  return text.split(/\n\n+/).map((paragraph, at) => (paragraph.startsWith("    ")
    ? make("pre", {}, paragraph.replace(/^ {4}/gm, ""))
    : make(`p.prose.${at ? "" : "lead"}`, {}, prose(paragraph).flatMap(part => (part.split?.(/(?<!\S)\*(\w[\w ]*)\*/) ?? [part])
      .map((piece, odd) => (odd % 2 ? make("em", {}, piece) : piece))))));
}

const AROUND = 3;  // unchanged lines shown beside a change

function changes(kernel, number) {
  const [before, sideBySide] = [linesAfter(kernel, number - 1), state.mode === "Side by side"];
  const line = (at, mark, kind) => (at === undefined ? make("div") : lineOf(kernel.lines[at], "ir", mark, kind));
  const same = at => (sideBySide ? make("div.pair", {}, line(at, ""), line(at, "")) : line(at, ""));
  const rows = [];
  const unchanged = (start, stop) => {
    const [from, to] = [start ? start + AROUND : 0, stop < before.length ? stop - AROUND : stop];
    if (to - from < 2) return rows.push(...before.slice(start, stop).map(same));
    const unfold = event => {
      event.target.closest(".listing").focus({ preventScroll: true });
      event.target.replaceWith(...before.slice(from, to).map(same));
      light();
    };
    rows.push(...before.slice(start, from).map(same), make("button.gap", { onclick: unfold }, `⋯ ${to - from} unchanged lines`),
      ...before.slice(to, stop).map(same));
  };
  let done = 0;
  for (const [start, stop, fresh] of kernel.steps[number].edits) {
    unchanged(done, start);
    const old = before.slice(start, (done = stop));
    if (!sideBySide) {
      for (const at of old) rows.push(line(at, "−", "removed"));
      for (const at of fresh) rows.push(line(at, "+", "added"));
    }
    for (let at = 0; sideBySide && at < Math.max(old.length, fresh.length); at++) {
      rows.push(make("div.pair", {}, line(old[at], "−", "removed"), line(fresh[at], "+", "added")));
    }
  }
  unchanged(done, before.length);
  return rows;
}

const MODES = ["One column", "Side by side", "Whole IR"];
const wholeIR = (kernel, number) => linesAfter(kernel, number).map(at => lineOf(kernel.lines[at], "ir"));

function passesView(kernel) {
  const step = kernel.steps[state.step];
  const remark = ([applied, message, place]) => make("button.remark", pointing(place),
    make(`span.badge.${applied ? "" : "warn"}`, {}, applied ? "did" : "declined"),
    make("span.what", {}, prose(message)), make("span.where", {}, whereIs(kernel, place)));
  const isPTX = step.name === "ptx" && !step.error;
  const hasDiff = step.changed && state.step > 0;
  const lines = isPTX ? kernel.ptx.map(line => lineOf(line, "ptx"))
    : hasDiff && state.mode !== "Whole IR" ? changes(kernel, state.step) : wholeIR(kernel, state.step);
  const sizes = [state.step - 1, state.step].map(number => linesAfter(kernel, number).length);
  const heading = isPTX ? "The PTX" : step.error ? "The IR that it was given"
    : hasDiff ? `What changed: from ${sizes[0]} lines to ${sizes[1]}` : state.step ? "It changed nothing" : "The IR";
  const mode = name => make("button", { "aria-pressed": name === state.mode, onclick: () => go({ mode: name }) }, name);
  return [stepList(kernel), make("div.scroll", {},
    make("h1", {}, step.name), make("p.dim", {}, `Step ${state.step + 1} of ${kernel.steps.length}, ${milliseconds(step)}`),
    step.error && failure(step), explanation(step.explanation),
    step.remarks.length ? [make("h2", {}, "Remarks"), make("div.card", {}, step.remarks.map(remark))] : [],
    lines.length ? [
      make("div.bar", {}, make("h2", {}, heading), hasDiff ? MODES.map(mode) : []),
      make("div.card", {}, listing(lines, isPTX ? "PTX" : "IR")),
    ] : [])];
}

function codeView(kernel) {
  const stage = (title, lines, absent) => (lines.length
    ? pane(title, counted(lines.length, "line"), listing(lines, title)) : pane(title, "", make("p.dim", {}, prose(absent))));
  const stopped = "The compilation stopped before this.";
  return [
    stage("IR", wholeIR(kernel, kernel.steps.length - 1), stopped),
    stage("PTX", kernel.ptx.map(line => lineOf(line, "ptx")), stopped),
    stage("SASS", kernel.sass.map(line => lineOf(line, "sass")), kernel.noSass),
  ];
}

const PICTURES = {
  timeline: ["Pipelines", "A load takes longer than a trip of the loop. With several buffers, the tiles of later trips are on their way while this one is used."],
  memory: ["Shared memory", "Offsets run down, and the program runs across. Buffers that are never live together may have the same bytes."],
  layout: ["Layouts", "A block is dealt out among the threads' registers. Each warp has a colour. Point at an element to see all that its thread holds."],
  banks: ["Banks", "Shared memory has 32 banks, each 4 bytes wide, and each serves one word in a cycle. So the tallest stack is the time taken."],
  sectors: ["Sectors", "Global memory is served in sectors of 32 bytes, one box each. The numbers are lanes, and a grey byte is fetched for nothing."],
};

function picturesView(kernel) {
  const figure = picture => {
    const drawn = make("div", {}, picture.svg ? [] : layoutView(picture.facts));
    if (picture.svg) drawn.innerHTML = picture.svg;  // its text was escaped where it was drawn
    const where = whereIs(kernel, picture.location);
    return make("figure.card", { "data-place": picture.location, "data-kind": picture.kind },
      make("h3", {}, make("span", {}, prose(picture.title)), where && make("button.where", { onclick: () => select({ place: picture.location }) }, where)),
      drawn, make("figcaption", {}, prose(picture.caption)));
  };
  const [view, jumps] = [make("div.scroll"), make("div.jumps")];
  view.append(kernel.pictures.length ? jumps : make("p.dim", {}, "This kernel has no blocks to draw."));
  for (const [kind, [title, meaning]] of Object.entries(PICTURES)) {
    const pictures = kernel.pictures.filter(picture => picture.kind === kind);
    if (!pictures.length) continue;
    const heading = make("h2", {}, title);
    const jump = () => (view.scrollTop += heading.getBoundingClientRect().top - view.getBoundingClientRect().top - 12);
    jumps.append(make("button", { onclick: jump }, `${title} `, make("span.dim", {}, pictures.length)));
    view.append(heading, make("p.dim.prose", {}, meaning), ...pictures.map(figure));
  }
  return view;
}

const VIEWS = { Summary: summaryView, Passes: passesView, Code: codeView, Pictures: picturesView };
