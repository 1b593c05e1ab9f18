// Going from view to view, by pointer and by keyboard.

const byId = id => document.getElementById(id);

/** A view is built anew at each change. The focus goes to the part with the same `data-focus`, or else to the view. */
function keepingFocus(rebuild) {
  const active = document.activeElement;
  const key = active.closest("[data-focus]")?.dataset.focus;
  rebuild();
  if (active.isConnected && key !== "tabs") return;
  const part = [...document.querySelectorAll("[data-focus]")].find(each => each.dataset.focus === key);
  const chosen = part?.querySelector("[aria-current=true], [aria-pressed=true], [aria-selected=true]");
  for (const candidate of [chosen, part, ...document.querySelectorAll("#view :is(.scroll, .listing)"), byId("view")]) {
    candidate?.focus({ preventScroll: true });
    if (candidate === document.activeElement) return;
  }
}

function go(change, isRemembered = true) {
  const hasMoved = ["kernel", "view", "step"].some(key => key in change && change[key] !== state[key]);
  if (hasMoved && isRemembered) writeAddress();
  keepingFocus(() => {
    if (change.kernel && change.kernel !== state.kernel) {
      const failed = change.kernel.steps.findIndex(step => step.error);
      Object.assign(state, { step: Math.max(failed, 0), row: null, place: null, value: null });
      byId("source").replaceChildren(sourcePane(change.kernel));
    }
    Object.assign(state, change);
    draw(hasMoved);
  });
  writeAddress(hasMoved && isRemembered);
}

function draw(hasMoved) {
  const kept = [".steps", ...(hasMoved ? [] : [".scroll"])].map(part => [part, document.querySelector(part)?.scrollTop ?? 0]);
  byId("kernels").selectedIndex = kernels.indexOf(state.kernel);
  byId("kernels").title = state.kernel.label;
  byId("alarm").hidden = !hasFailed(state.kernel) || state.view === "Summary";
  for (const tab of byId("tabs").children) tab.setAttribute("aria-selected", tab.textContent === state.view);
  byId("view").replaceChildren(...[VIEWS[state.view](state.kernel)].flat());
  byId("view").setAttribute("aria-label", state.view);
  for (const [part, top] of kept) document.querySelector(part)?.scrollTo(0, top);
  document.querySelectorAll(".steps [aria-current=true]").forEach(bringIntoView);
  light();
  if (state.view === "Code" || state.value) document.querySelectorAll("#view .listing").forEach(reveal);
}

/** To the next pass that did something. */
function stepBy(direction) {
  let step = state.step + (state.view === "Passes" ? direction : 0);
  while (state.kernel.steps[step] && !matters(state.kernel.steps[step])) step += direction;
  if (state.kernel.steps[step]) go({ view: "Passes", step });
}

// A canvas does not follow the style sheet.
const redrawLayouts = () => document.querySelectorAll(".views").forEach(each => each.repaint());

function switchTheme() {
  document.documentElement.dataset.theme = isDark() ? "light" : "dark";
  redrawLayouts();
}

const kernelBy = direction => go({ kernel: kernels.at((kernels.indexOf(state.kernel) + direction) % kernels.length) });

function searchPasses() {
  go({ view: "Passes" });
  openStepList();
}

const KEYS = {
  ...Object.fromEntries(Object.keys(VIEWS).map((view, at) => [at + 1, () => go({ view })])),
  j: () => stepBy(1),
  k: () => stepBy(-1),
  d: () => go({ mode: MODES[(MODES.indexOf(state.mode) + 1) % MODES.length] }),
  n: nextLit,
  t: switchTheme,
  "[": () => kernelBy(-1),
  "]": () => kernelBy(1),
  "/": searchPasses,
  "?": () => byId("keys").showModal(),
  Escape: () => select({}),
};

document.onkeydown = event => {
  if (event.ctrlKey || event.metaKey || event.altKey || byId("keys").open || event.target.matches("select, #search")) return;
  if (!Object.hasOwn(KEYS, event.key)) return;
  event.preventDefault();
  KEYS[event.key]();
};
byId("alarm").onclick = () => go({ view: "Summary" });
byId("fold").onclick = () => byId("fold").setAttribute("aria-pressed", !byId("source").classList.toggle("folded"));
byId("theme").onclick = switchTheme;
byId("help").onclick = KEYS["?"];
byId("tabs").append(...Object.keys(VIEWS).map(view => make("button", { role: "tab", onclick: () => go({ view }) }, view)));
byId("kernels").append(...kernels.map(kernel => make("option", {}, (hasFailed(kernel) ? "(!) " : "") + kernel.label)));
byId("kernels").onchange = event => go({ kernel: kernels[event.target.selectedIndex] });
matchMedia("(prefers-color-scheme: dark)").onchange = redrawLayouts;
window.onpopstate = event => followAddress(event.state);
followAddress();
