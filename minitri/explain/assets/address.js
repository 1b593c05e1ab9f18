// The address, page.html#kernel/view/pass/line, and the browser's history.

const hasAddress = location.protocol !== "about:";  // a notebook's frame has none of its own
const wholeNumber = text => (/^\d+$/.test(text) ? Number(text) : -1);
const hasFailed = kernel => Boolean(kernel.steps.at(-1).error) || kernel.findings.some(each => each.section === "fault");

/** A line's number is enough unless a line of another file has it first. */
function rowNamed(kernel, text) {
  return kernel.rows.findIndex(([file, number]) => text === String(number) || text === `${file}:${number}`);
}

const stepNamed = (kernel, text) => (kernel.steps[wholeNumber(text)] ? wholeNumber(text) : kernel.steps.findIndex(step => step.name === text));

function address() {
  const { kernel, view, step } = state;
  const pass = stepNamed(kernel, kernel.steps[step].name) === step ? kernel.steps[step].name : step;
  const row = chosenRow();
  const [file, number] = kernel.rows[row] ?? [];
  const line = !number ? "" : rowNamed(kernel, String(number)) === row ? number : `${file}:${number}`;
  const parts = [kernels.indexOf(kernel), view, view === "Passes" ? pass : "", line];
  return `#${parts.map(encodeURIComponent).join("/").replace(/\/+$/, "")}`;
}

/** What the address cannot say goes into the history's entry, so that Back restores it. */
function writeAddress(isNewEntry = false) {
  if (!hasAddress) return;
  const { step, row, place, value } = state;
  const entry = { step, row, place, value, scrolled: document.querySelector("#view .scroll")?.scrollTop };
  try {
    history[isNewEntry ? "pushState" : "replaceState"](entry, "", address());
  } catch {
    // Safari refuses more than a few changes in a second, and the page works without them.
  }
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return "";
  }
}

/** Each part that is missing or damaged gives way to its default. */
function followAddress(entry = null) {
  const [number, viewName = "", pass, line] = location.hash.slice(1).split("/").map(decoded);
  const kernel = kernels[wholeNumber(number)] ?? kernels.find(each => each.name === number) ?? kernels.find(hasFailed) ?? kernels[0];
  const view = Object.keys(VIEWS).find(name => name.toLowerCase() === viewName.toLowerCase()) ?? "Summary";
  const [step, row] = [stepNamed(kernel, pass), rowNamed(kernel, line)];
  const { scrolled, ...remembered } = kernel.steps[entry?.step] && kernel.steps[entry.value?.step ?? 0] ? entry : {};
  go({ kernel, view, row: row < 0 ? null : row, place: null, value: null, ...remembered, ...(step >= 0 && { step }) }, false);
  if (scrolled) document.querySelector("#view .scroll")?.scrollTo(0, scrolled);
  reveal(document.querySelector("#source .listing"));
}
