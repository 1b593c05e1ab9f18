// Follows a value of the IR from pass to pass, through its copies, its tiles and whatever replaces it.

const VALUE = /%[\p{L}\p{N}_.$]+/u;
const numberOf = name => Number(/\d+$/.exec(name)?.[0]);
const valuesIn = text => text.match(new RegExp(VALUE, "gu")) ?? [];

/** A line's results and its region's arguments. */
const definedBy = text => [
  ...valuesIn(/^ *(%[^=]*) = /.exec(text)?.[1] ?? ""),
  ...valuesIn(text).filter(name => text.includes(`${name}: `)),
];

/** By number, the name and the place of each value that there is after a step. */
function definitionsAfter(kernel, number) {
  const step = kernel.steps[number];
  if (!step) return new Map();
  step.definitions ??= new Map(linesAfter(kernel, number).flatMap(at => {
    const [text, place] = kernel.lines[at];
    return definedBy(text).map(name => [numberOf(name), { name, place }]);
  }));
  return step.definitions;
}

/** The step whose IR is on show. */
const shownStep = () => (state.view === "Passes" ? state.step : state.kernel.steps.length - 1);

/** The numbers that the followed value goes by after a step, which may be before the one where it was chosen. */
function followedAfter(number) {
  const { steps } = state.kernel;
  const family = new Set(state.value ? [numberOf(state.value.name)] : []);
  for (let at = state.value?.step + 1; at <= number; at++) {
    for (const each of [...family]) steps[at].heirs[each]?.forEach(heir => family.add(heir));
  }
  for (let at = state.value?.step; at > Math.max(number, 0); at--) {
    const parents = Object.entries(steps[at].heirs).filter(([, heirs]) => heirs.some(heir => family.has(heir)));
    for (const [parent] of parents) family.add(Number(parent));
  }
  return family;
}

/** A diff shows the IR both before and after its pass. */
const followedNow = () => new Set([...followedAfter(shownStep() - 1), ...followedAfter(shownStep())]);

function fateOfValue() {
  const namesAfter = step => [...followedAfter(step)].flatMap(each => definitionsAfter(state.kernel, step).get(each)?.name ?? []);
  const listed = names => names.slice(0, 4).map(name => `\`${name}\``).join(", ") + (names.length > 4 ? ` and ${names.length - 4} more` : "");
  const [before, after] = [namesAfter(state.step - 1), namesAfter(state.step)];
  const fate = !after.length
    ? before.length ? "This pass removed it." : state.step < state.value.step ? "It does not exist yet." : "An earlier pass removed it."
    : !before.length ? `This pass made ${listed(after)}.`
    : String(before) !== String(after) ? `This pass turned ${listed(before)} into ${listed(after)}.`
    : String(after) === state.value.name ? "" : `Here it is ${listed(after)}.`;
  return `Following \`${state.value.name}\`. ${fate}`;
}
