// The decisions file, which formats/decisions.py reads too.
const EDGES = ["left", "top", "right", "bottom"];
const COLUMNS = ["decision", "action", "image", "annotation_id", "label", "new_label", ...EDGES, "suspicion", "finding", "key"];
const keyOf = ({image, place}) => images.get(image).key + (place === undefined ? "" : `-${place}`);

/** Undecided findings are listed too, so that a review can go on in a spreadsheet. */
function decisionsFile() {
  const rows = findings.filter(isListed).map(one => {
    const verdict = decisions[one.number]?.verdict, choice = verdict === "accept" ? decisions[one.number] : suggestion(one);
    const {id, own} = objectOf(choice) ?? {}, label = ownNames.get(choice.label) ?? choice.label;
    const box = choice.box ?? EDGES.map(() => "");
    return [verdict, choice.action, choice.image, id, own, label, ...box, one.suspicion, `${one.kind} no. ${one.number + 1}`, keyOf(choice)];
  });
  // After an apostrophe, a spreadsheet does not run a cell that starts like a formula.
  const cell = value => typeof value === "number" ? value : value ? `"${value.replace(/^(?=\s*[=+\-@])/, "'").replaceAll('"', '""')}"` : "";
  return "\ufeff" + [COLUMNS, ...rows].map(row => row.map(cell).join(",") + "\r\n").join("");
}

/** Rows as objects, from text as spreadsheets save it. */
function readTable(text) {
  for (const delimiter of ",;\t") {
    const rows = [[]];
    for (const [, quoted, plain, end] of text.matchAll(new RegExp(` *(?:"((?:[^"]|"")*)"|([^${delimiter}\r\n]*))(${delimiter}|\r\n|\r|\n|$)`, "g"))) {
      rows.at(-1).push((quoted?.replaceAll('""', '"') ?? plain).trim().replace(/^'(?=\s*[=+\-@])/, ""));
      if (end !== delimiter) rows.push([]);
    }
    const names = row => row.map(cell => cell.toLowerCase().replace(/[\s-]+/g, "_"));
    const above = rows.findIndex(row => ["decision", "action", "key"].every(name => names(row).includes(name)));
    if (above >= 0) return rows.map(row => Object.fromEntries(names(rows[above]).map((name, at) => [name, row[at] ?? ""]))).fill(null, 0, above + 1);
  }
  throw new Error("the file lacks the columns decision, action and key.");
}

/** Pairs of a finding and its accepted choice, or null if rejected. The file may be of an earlier audit. */
function readDecisions(text) {
  if (text.includes("\ufffd")) throw new Error("save the file as UTF-8.");
  const byKey = new Map(), loaded = new Map(), number = cell => Number((cell || "?").replace(",", "."));
  for (const one of findings) {
    for (const about of one.twin === undefined ? [one] : [one, twinOf(one)]) {
      const key = `${one.kind} ${keyOf(about)}`;
      byKey.set(key, [...(byKey.get(key) ?? []), {one, image: about.image, place: about.place}]);
    }
  }
  let foreign = 0;
  readTable(text).forEach((row, line) => {
    const verdict = row?.decision.toLowerCase() ?? "", fault = what => new Error(`row ${line + 1} ${what}.`);
    if ({{ undecided|list|tojson }}.includes(verdict) || verdict === "decision") return;
    const accepts = {{ accepted|list|tojson }}.includes(verdict), action = row.action.toLowerCase();
    if (!accepts && !{{ rejected|list|tojson }}.includes(verdict)) throw fault("is neither accepted nor rejected");
    const [kind, , place] = (row.finding ?? "").split(" "), edges = EDGES.map(name => number(row[name]));
    const box = EDGES.some(name => row[name]) ? edges : undefined;
    // A spreadsheet may change a name, but never one with a folder, and only those can share a key.
    const fits = ({one, image}) => !loaded.has(one) && (image === row.image || !image.includes("/"));
    const options = (byKey.get(`${kind} ${row.key}`) ?? []).filter(fits);
    const same = ({one}) => kind !== "missed" || String(one.box) === String(box);
    const match = options.find(({one}) => one.number + 1 === +place && (same({one}) || (box && overlap(one.box, box)))) ?? options.find(same);
    if (!match) return foreign++;
    if (!accepts) return loaded.set(match.one, null);
    const label = className(row.new_label), choice = {action, image: match.image, place: match.place, label, box};
    const possible = match.place === undefined ? [ACTIONS[kind]] : ["relabel", "move", "delete"];
    const whole = removes(choice) ? !label && !box : (action === "move" || label) && (action === "relabel" || box);
    if (!possible.includes(action) || !whole) throw fault("has an action that does not fit its finding, new_label or box");
    if (box && !(box[0] < box[2] && box[1] < box[3])) throw fault("has no proper box");
    loaded.set(match.one, {...choice, action: box && action === "relabel" ? "move" : action});
  });
  return {loaded: [...loaded], foreign};

  function className(cell) {
    const find = test => [...ownNames].find(([name, own]) => test(name) || test(own))?.[0];
    return cell ? find(name => name === cell) ?? find(name => Number(name) === number(cell)) ?? cell : undefined;
  }
}
