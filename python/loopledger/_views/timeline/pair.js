// Two runs side by side. What is selected in one is shown in the other too.

const CAUSES = { version: "its version changed", variables: "its variables changed" };

function openPair(host, runs, differences, signal) {
  const hosts = runs.map(() => element("div", { className: "pane" }));
  const place = element("span", { id: "difference" });
  const button = (text, ariaLabel, step) =>
    element("button", { ariaLabel, disabled: differences.length < 2, onclick: () => goTo(current + step) }, text);
  const stepper = element("div", { className: "buttons" },
    button("‹", "Previous difference", -1), button("›", "Next difference", 1));
  host.append(element("nav", { className: "headline" }, stepper, place), element("div", { id: "pair" }, hosts));

  let [current, active] = [0, 0];
  const panes = runs.map((run, side) => {
    const root = hosts[side].attachShadow({ mode: "open" });
    root.append(document.querySelector("style").cloneNode(true));
    for (const type of ["pointerdown", "focusin"]) hosts[side].addEventListener(type, () => (active = side));
    run.other = runs[1 - side];
    run.isFirst = side === 0;
    run.differences = new Map(differences.map(([key, kind]) => [key, kind]));
    const onSelect = ({ record }) => record !== undefined && showKey(1 - side, run.keyOf(record));
    return openPane(root, run, { onSelect, signal });
  });

  function showKey(side, key) {
    const record = runs[side].recordWithKey(key);
    panes[side].show(record === undefined ? { missing: key } : { row: runs[side].rowOf[record], record });
  }

  function goTo(index) {
    current = (index + differences.length) % differences.length;
    const [key, kind, fields, cause] = differences[current];
    const what = kind === "changed" ? `differs in ${fields.join(", ")}` : `was ${kind}`;
    const count = `${grouped(current + 1)} of ${grouped(differences.length)}`;
    place.textContent = `Difference ${count}: ${key} ${what}${cause ? `; ${CAUSES[cause]}` : ""}`;
    panes.forEach((_, side) => showKey(side, key));
  }

  if (differences.length) goTo(0);
  else place.textContent = "The runs have the same records.";
  return { onKey: (event) => panes[active].onKey(event) };
}
