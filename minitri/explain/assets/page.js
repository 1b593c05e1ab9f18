// Going from view to view, by pointer, by keyboard and by the address: page.html#kernel/view/step/line.

const byId = id => document.getElementById(id);

function go(change) {
  const isNew = change.kernel && change.kernel !== state.kernel;
  if (isNew) {
    const failed = change.kernel.steps.findIndex(step => step.error);
    Object.assign(state, { step: Math.max(failed, 0), row: null, place: null, value: null });
    byId("source").replaceChildren(sourcePane(change.kernel));
  }
  const hadFocus = [".steps", ".bar", "#tabs"].find(part => document.activeElement?.closest(part));
  const scrolled = document.querySelector(".steps")?.scrollTop ?? 0;
  Object.assign(state, change);
  byId("kernels").selectedIndex = kernels.indexOf(state.kernel);
  for (const tab of byId("tabs").children) tab.setAttribute("aria-selected", tab.textContent === state.view);
  byId("view").replaceChildren(...[VIEWS[state.view](state.kernel)].flat());
  byId("view").setAttribute("aria-label", state.view);
  document.querySelector(".steps")?.scrollTo(0, scrolled);
  if (hadFocus) document.querySelector(`${hadFocus} :is([aria-current=true], [aria-pressed=true], [aria-selected=true])`)?.focus();
  light();
  if (state.view === "Code") document.querySelectorAll("#view .listing").forEach(reveal);
  if (location.protocol !== "about:") history.replaceState(null, "", `#${kernels.indexOf(state.kernel)}/${state.view}/${state.step}`);
}

function followAddress() {
  const [number, view, step, line] = location.hash.slice(1).split("/");
  const kernel = kernels[parseInt(number)] ?? kernels.find(each => each.steps.at(-1).error) ?? kernels[0];
  go({ kernel, view: Object.hasOwn(VIEWS, view) ? view : "Summary", ...(kernel.steps[parseInt(step)] && { step: Number(step) }) });
  const row = kernel.rows.findIndex(each => each[1] === Number(line));
  if (row >= 0) select({ row });
}

/** To the next pass that did something. */
function stepBy(direction) {
  let step = state.step + (state.view === "Passes" ? direction : 0);
  while (state.kernel.steps[step] && !matters(state.kernel.steps[step])) step += direction;
  if (state.kernel.steps[step]) go({ view: "Passes", step });
}

const redrawLayouts = () => state.view === "Pictures" && go({});

function switchTheme() {
  document.documentElement.dataset.theme = isDark() ? "light" : "dark";
  redrawLayouts();
}

const kernelBy = direction => go({ kernel: kernels.at((kernels.indexOf(state.kernel) + direction) % kernels.length) });
const KEYS = {
  ...Object.fromEntries(Object.keys(VIEWS).map((view, at) => [at + 1, () => go({ view })])),
  j: () => stepBy(1),
  k: () => stepBy(-1),
  d: () => go({ mode: MODES[(MODES.indexOf(state.mode) + 1) % MODES.length] }),
  n: nextLit,
  t: switchTheme,
  "[": () => kernelBy(-1),
  "]": () => kernelBy(1),
  "?": () => byId("keys").showModal(),
  Escape: () => select({}),
};

document.onkeydown = event => {
  const isOurs = !event.ctrlKey && !event.metaKey && !event.altKey && !byId("keys").open && event.target !== byId("kernels");
  if (isOurs) KEYS[event.key]?.();
};
byId("theme").onclick = switchTheme;
byId("help").onclick = KEYS["?"];
byId("tabs").append(...Object.keys(VIEWS).map(view => make("button", { role: "tab", onclick: () => go({ view }) }, view)));
byId("kernels").append(...kernels.map(kernel => {
  const hasNamesakes = kernels.some(other => other !== kernel && other.name === kernel.name);
  return make("option", {}, kernel.name + (kernel.steps.at(-1).error ? " (failed)" : "") + (hasNamesakes ? `: ${kernel.configuration}` : ""));
}));
byId("kernels").onchange = event => go({ kernel: kernels[event.target.selectedIndex] });
matchMedia("(prefers-color-scheme: dark)").onchange = redrawLayouts;
window.onhashchange = followAddress;
followAddress();
