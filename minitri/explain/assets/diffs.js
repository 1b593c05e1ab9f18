// What a pass changed, in one column or side by side. The lines were paired when the page was written.

const AROUND = 2;  // unchanged lines shown beside a change

/** A step stores a count for each run of lines that it left alone, so its rows are filled in from the step before. */
function rowsOf(kernel, number) {
  const step = kernel.steps[number];
  if (!step) return [];
  if (!step.filled) {
    const before = linesAfter(kernel, number - 1);
    let done = 0;
    step.filled = step.rows.flatMap(row => {
      if (typeof row === "number") return before.slice(done, (done += row)).map(at => ({ kind: "same", old: at, fresh: at }));
      const [kind, old, fresh, oldWords = [], freshWords = []] = row;
      if (old !== null) done++;
      return { kind, old, fresh, oldWords, freshWords };
    });
  }
  return step.filled;
}

/** The lines after a step, as numbers in the kernel's pool. */
const linesAfter = (kernel, number) => rowsOf(kernel, number).map(row => row.fresh).filter(at => at !== null);

const textOf = (kernel, at) => kernel.lines[at][0];
const isRecord = text => /^(schedule|launch) /.test(text);
const isChange = row => row.kind !== "same" && row.kind !== "renumbered";

/** The records above the kernel are folded, since they would fill the screen. */
function wholeIR(kernel, number) {
  const draw = run => run.map(at => lineOf(kernel.lines[at], "ir"));
  return runsOf(linesAfter(kernel, number), at => isRecord(textOf(kernel, at))).flatMap(([areRecords, run]) => (
    areRecords ? fold(`the schedule and the launch plan, ${counted(run.length, "line")}`, () => draw(run)) : draw(run)));
}

function rowOf(kernel, { kind, old, fresh, oldWords, freshWords }, isSideBySide) {
  const side = (at, mark, style, words) => at !== null && lineOf(kernel.lines[at], "ir", mark, style, words);
  const [minus, plus] = { same: ["", ""], renumbered: ["≈", "≈"], moved: ["↱", "↳"] }[kind] ?? ["−", "+"];
  const style = usual => ({ same: "", renumbered: "", moved: "moved" })[kind] ?? usual;
  const left = () => side(old, minus, `old.${style("removed")}`, oldWords);
  const right = () => side(fresh, plus, style("added"), freshWords);
  if (isSideBySide) return [make("div.pair", { "data-kind": kind }, left() || make("div"), right() || make("div"))];
  if (!isChange({ kind })) return [right()];
  // A line that only gained words tells the whole change by itself.
  if (kind === "changed" && !oldWords.length) return [side(fresh, "~", "grown", freshWords)];
  return [left(), right()].filter(Boolean);
}

function changes(kernel, number) {
  const rows = rowsOf(kernel, number);
  const draw = some => some.flatMap(row => rowOf(kernel, row, state.mode === "Side by side"));
  const [followed, isLit] = [followedNow(), litPlaces()];
  const isChosen = ([text, place]) => (state.value ? valuesIn(text).some(name => followed.has(numberOf(name))) : isLit[place]);
  const isWanted = rows.map(row => isChange(row) || isChosen(kernel.lines[row.fresh]));
  const isHeader = row => /^[a-z]/.test(textOf(kernel, row.fresh));  // ops are indented
  const treatment = (row, at) => {
    const text = textOf(kernel, row.fresh ?? row.old);
    // Guards are formulas of a thousand characters, which would bury the kernel.
    if (isChange(row) && text.startsWith("launch {requires[")) return row.kind;
    const isNear = isWanted.slice(Math.max(at - AROUND, 0), at + AROUND + 1).some(Boolean);
    return isWanted[at] || (isNear && !isHeader(row)) ? "shown" : "folded";
  };
  return runsOf(rows, treatment).flatMap(([how, run]) => {
    if (how === "shown" || (how === "folded" && run.length <= AROUND && !run.some(isHeader))) return draw(run);
    const noun = run.some(row => row.kind === "renumbered") ? "unchanged or renumbered line" : "unchanged line";
    if (how === "folded") return fold(counted(run.length, noun), () => draw(run));
    return fold(`${how}: ${counted(run.length, "guard")} for the launcher to check`, () => draw(run), how);
  });
}

const diffLegend = () => make("p.legend", {},
  make("span", {}, make("b.removed", {}, "−"), "before"), make("span", {}, make("b.added", {}, "+"), "after"),
  state.mode === "One column" && make("span", {}, make("b.grown", {}, "~"), "gained words"),
  make("span", {}, make("b.moved", {}, "↱↳"), "moved from, to"), make("span", {}, make("b", {}, "≈"), "only renumbered"),
  "Changed words are darker. Indentation does not count.");
