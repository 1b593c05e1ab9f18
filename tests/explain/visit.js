// Uses the page as a reader would, and leaves what it saw in the document for test_page.py.

const all = selector => [...document.querySelectorAll(selector)];
const texts = selector => all(selector).map(element => element.textContent);
const press = (key, target = document.body) => target.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
const litIn = label => texts(`.listing[aria-label=${label}] .line.lit`);
const sourceLine = words => all("#source .line").find(line => line.textContent.includes(words));
const inSight = element => {
  const [box, frame] = [element.getBoundingClientRect(), element.closest(".listing").getBoundingClientRect()];
  return box.top >= frame.top && box.bottom <= frame.bottom;
};
const seen = { errors: window.errors };

try {
  seen.opening = { view: texts("[aria-selected=true]"), findings: texts(".finding"), tiles: texts(".tile b"), size: all("*").length };

  press("3");
  sourceLine("p = tl.exp2").click();
  seen.byLine = { ir: litIn("IR"), ptx: litIn("PTX"), sass: litIn("SASS"), inSight: inSight(all("[aria-label=PTX] .lit")[0]) };
  sourceLine("attend(acc, total, top, q, k_ptr, v_ptr, m, m0,").click();
  seen.byCall = litIn("IR");
  all(".value").find(value => value.textContent.startsWith("%decay.")).click();
  seen.byValue = { values: texts(".value.lit"), marked: texts("#source mark"), ptx: litIn("PTX") };
  all("[aria-label=PTX] .line").find(line => line.textContent.includes("st.global")).click();
  seen.byPTX = texts("#source .line.lit");
  press("Escape");
  seen.cleared = all(".lit, mark").length;

  const source = all("#source .listing")[0];
  for (const key of ["Home", "ArrowDown"]) press(key, source);
  seen.byKeys = texts("#source .line.lit");

  press("2");
  seen.passes = { folded: texts(".steps details button"), visited: [] };
  for (let last = null; texts("h1")[0] + state.step !== last; press("j")) {
    last = texts("h1")[0] + state.step;
    seen.passes.visited.push(texts("h1")[0]);
    if (texts("h1")[0] !== "coalesce") continue;
    seen.coalesce = { lead: texts(".lead"), remarks: texts(".remark"), added: texts(".added"), removed: texts(".removed") };
    press("d");
    seen.coalesce.pairs = all(".pair > .removed + .added").length;
    all("#view .gap").forEach(gap => gap.click());
    seen.coalesce.unfolded = texts(".pair > :last-child");
    press("d");
    seen.coalesce.whole = texts("#view .line");
    press("d");
  }

  press("4");
  const canvas = all("canvas[tabindex]")[0];
  for (const key of ["ArrowDown", "ArrowRight", "ArrowRight", "ArrowRight"]) press(key, canvas);
  seen.pictures = { kinds: all("figure").map(figure => figure.dataset.kind), readout: texts(".readout")[0] };

  seen.backgrounds = [0, 1].map(() => (press("t"), getComputedStyle(document.body).backgroundColor));

  press("]");
  seen.awkward = ["1", "2", "3", "4"].map(key => (press(key), document.body.querySelector("#columns").textContent)).join();
  seen.injected = all("img, #columns script").length + Boolean(window.injected);

  press("]");
  press("2");
  seen.crashed = { heading: texts("h1"), error: texts(".error"), steps: texts(".steps button"), ir: all("#view .line").length };
  for (const key of ["1", "3", "4"]) press(key);
} catch (error) {
  seen.errors.push(error.stack);
}
document.documentElement.replaceChildren(make("pre", { id: "seen" }, JSON.stringify(seen)));
