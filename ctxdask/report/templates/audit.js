"use strict";
{% include "audit_views.js" %}

{% include "audit_file.js" %}

// A decision is {verdict, action, image, place, label, box}. Text reaches the page only as text nodes.
const $ = selector => document.querySelector(selector);
const content = JSON.parse($("#content").textContent);
const {findings} = content, images = new Map(content.images), ownNames = new Map(content.classes);
const hues = new Map(content.classes.map(([name], place) => [name, place * 137.5]));
const ACTIONS = {class: "relabel", box: "move", duplicate: "delete", missed: "add", copy: "drop_image"};
// All local files may share one storage, so its key names both this file and its findings.
const STORE = `ctxdask audit ${content.id} ${location.pathname}`;
const filter = {kind: "", class: "", status: "", unlikely: false}, steps = [];
let decisions = {}, saved = true, shown = [], current = null, draft = null, widening = 1, byTarget = new Map();

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const count = number => number.toLocaleString("en");
const percent = one => one.suspicion === undefined ? "" : `${Math.min(Math.round(100 * one.suspicion), 99)}%`;
const objectOf = one => images.get(one.image).objects[one.place];
const target = (image, place) => `${place ?? ""} ${image}`;
const removes = choice => choice.action === "delete" || choice.action === "drop_image";
const accepted = (image, place) => byTarget.get(target(image, place)) ?? [];
const twinOf = one => one.kind === "copy" ? {image: one.twin} : {image: one.image, place: one.twin};

function suggestion(one) {
  return {action: ACTIONS[one.kind], image: one.image, place: one.place, label: one.label, box: one.box};
}

/** Another decision may remove what a finding is about, or the twin that it would keep. */
function statusOf(one) {
  const about = [{image: one.image}, one, ...(one.twin === undefined ? [] : [twinOf(one)])];
  const gone = () => about.some(({image, place}) => accepted(image, place).some(removes));
  return decisions[one.number]?.verdict ?? (gone() ? "moot" : "open");
}

/** The words that ask about a choice, or tell of it. Names come as [text, tone]. */
function wording(one, choice) {
  const old = [objectOf(choice)?.label, "down"], now = [choice.label, "up"];
  if (choice.action === "relabel") return {ask: ["Change ", old, " to ", now, "?"], brief: `${old[0]} → ${now[0]}`};
  if (choice.action === "add") return {ask: ["Add a missed ", now, "?"], brief: `add ${now[0]}`};
  if (choice.action === "move") {
    const also = choice.label === undefined ? [] : [", and call it ", now];
    return {ask: ["Move this ", old, " to the ", ["green box", "up"], ...also, "?"], brief: `move ${choice.label ?? old[0]}`};
  }
  if (choice.action === "delete") {
    const other = objectOf(kept(one, choice));
    const also = one.kind === "duplicate" ? [", and keep the ", [other.label, "kept"], " that it repeats"] : [];
    return {ask: ["Delete this ", old, ...also, "?"], brief: `delete ${old[0]}`};
  }
  const [split, other] = [choice, kept(one, choice)].map(({image}) => images.get(image).split);
  const ask = split === other ? ["Drop the ", ["first", "down"], " image, and keep the ", ["second", "kept"], "?"]
    : ["Drop this image from ", [split, "down"], ", and keep its copy in ", [other, "kept"], "?"];
  return {ask, brief: `drop ${choice.image}`};
}

function kept(one, choice) {
  return choice.image === one.image && choice.place === one.place ? twinOf(one) : {image: one.image, place: one.place};
}

// ---- Showing

/** An image's annotations as the other accepted decisions leave them, without those at `places`. */
function neighbours(image, places) {
  const others = Object.entries(images.get(image).objects).filter(([place]) => !places.includes(+place));
  const changed = others.map(([place, object]) => accepted(image, +place).reduce(
    (now, choice) => !now || removes(choice) ? null : {label: choice.label ?? now.label, box: choice.box ?? now.box}, object));
  const added = accepted(image).filter(choice => choice.action === "add" && choice !== decisions[current.number]);
  return [...changed, ...added].filter(Boolean).map(({label, box}) => ({text: label, box, tone: "other", hue: hues.get(label) ?? 0}));
}

function marksOf(one) {
  const object = objectOf(draft), marks = [], other = one.kind === "duplicate" ? kept(one, draft) : {};
  const label = draft.label ?? object.label;
  if (draft.box) {
    const text = object && label === object.label ? "suggested" : label;
    marks.push({box: draft.box, text, tone: "new", below: !!object, rings: object && movedRings(object, draft.box), handles: true});
  }
  if (object) marks.push({box: object.box, text: (removes(draft) ? "delete " : "") + object.label, tone: "old", dashed: !!draft.box || removes(draft), rings: draft.box ? [] : object.rings});
  if (draft.action === "relabel") marks.push({box: object.box, text: `${label}?`, tone: "new", below: true, bare: true});
  if (other.image) marks.push({...objectOf(other), text: `keep ${objectOf(other).label}`, tone: "twin", below: true});
  // The nearest neighbours get their names first.
  const distance = ({box}) => box.reduce((sum, edge, at) => sum + Math.abs(edge - marks[0].box[at]), 0);
  return [...marks, ...neighbours(one.image, [draft.place, other.place]).sort((a, b) => distance(a) - distance(b))];
}

function showViews() {
  if (!current) return;
  const one = current, image = images.get(one.image), captions = document.querySelectorAll("figcaption");
  $("#views").classList.toggle("pair", one.kind === "copy");
  if (one.kind === "copy") {
    [draft, kept(one, draft)].forEach(({image: name}, side) => {
      const own = images.get(name), verb = side ? "Keep" : "Drop", box = [0, 0, ...own.size];
      captions[side].textContent = captions[side].title = `${count(own.count)} annotations · ${name}`;
      const frame = {box, text: own.split ? `${verb} (${own.split})` : verb, tone: side ? "twin" : "old"};
      drawView($(side ? "#scene" : "#zoom"), own, box, [frame, ...neighbours(name, [])]);
    });
    return;
  }
  const marks = marksOf(one), id = objectOf(draft)?.id;
  captions[0].textContent = captions[0].title = id === undefined ? "No annotation" : `Annotation ${id}`;
  captions[1].textContent = captions[1].title = one.image;
  const part = one.window.map((edge, at) => edge + (edge - one.window[(at + 2) % 4]) * (widening - 1) / 2);
  const onDrag = box => { draft.box = box; showViews(); };
  const seen = drawView($("#zoom"), image, part, marks, {crop: one.crop && [one.window, one.crop], onDrag});
  drawView($("#scene"), image, wholeOf(image, marks), marks, {veil: seen});
}

function showFinding() {
  $("#stage").hidden = !current;
  $("#nothing").hidden = !!current;
  $("#nothing h2").textContent = findings.some(one => one.likely) ? "No finding fits these filters" : "Nothing looks wrong";
  if (!current) return;
  const one = current, status = statusOf(one), words = wording(one, draft).ask;
  $("#question h2").replaceChildren(...words.map(word => Array.isArray(word) ? element("b", {className: word[1]}, word[0]) : word));
  const chance = percent(one) && `Suspicion ${percent(one)}`;
  const verdict = {accept: "Accepted", reject: "Rejected", moot: "Settled elsewhere", open: chance}[status];
  Object.assign($("#verdict"), {className: status, textContent: verdict, hidden: !verdict});
  $("#reason").textContent = one.reason ?? "";
  $("#zoom").ariaLabel = $("#scene").ariaLabel = $("#question h2").textContent;
  $("[data-act=choose]").hidden = one.kind === "copy";
  $("[data-act=swap]").hidden = one.twin === undefined;
  $("[data-act=remove]").hidden = one.kind !== "class" && one.kind !== "box";
  showViews();
}

function go(one) {
  current?.row.removeAttribute("aria-current");
  current = one ?? null;
  // Edges are judged from closer than a class is.
  const boxes = one?.window && one.kind !== "class" && [objectOf(one)?.box, one.box].filter(Boolean);
  const extent = axis => Math.max(...boxes.map(box => box[axis + 2])) - Math.min(...boxes.map(box => box[axis]));
  const share = axis => extent(axis) / (one.window[axis + 2] - one.window[axis]);
  widening = boxes && images.get(one.image).photograph ? clamp(3 * Math.max(share(0), share(1)), 0.6, 1) : 1;
  draft = one && {...(decisions[one.number]?.verdict === "accept" ? decisions[one.number] : suggestion(one))};
  if (one) {
    one.row.ariaCurrent = "true";
    // Only the list scrolls: on a phone, the page must stay where it is.
    const list = $("#list"), room = list.clientHeight / 3, top = one.row.offsetTop;
    list.scrollTop = Math.min(Math.max(list.scrollTop, top - 2 * room), top - room / 2);
  }
  showFinding();
}

function showProgress() {
  byTarget = new Map();
  for (const choice of Object.values(decisions).filter(choice => choice.verdict === "accept")) {
    byTarget.set(target(choice.image, choice.place), [...accepted(choice.image, choice.place), choice]);
  }
  const tally = {accept: 0, reject: 0, moot: 0, open: 0}, listed = findings.filter(isListed);
  for (const one of listed) {
    const status = statusOf(one), choice = status === "accept" ? decisions[one.number] : suggestion(one);
    const {brief} = wording(one, choice);
    tally[status]++;
    if (one.row.className !== status) one.row.className = status;
    if (one.row.title !== brief) one.row.title = one.row.firstChild.textContent = brief;
  }
  $("#tally").textContent = `${count(listed.length - tally.open)} of ${count(listed.length)} done` + (tally.accept ? `, ${count(tally.accept)} accepted` : "");
  for (const bar of document.querySelectorAll("#progress i")) bar.style.width = `${100 * tally[bar.className] / listed.length}%`;
  const open = shown.filter(isOpen).length;
  Object.assign($("[data-act=acceptAll]"), {textContent: `Accept all ${count(open)} undecided here`, hidden: open < 2 || !(filter.kind || filter.class)});
  $("[data-act=undo]").disabled = !steps.length;
  $("header [data-act=save]").classList.toggle("unsaved", !saved);
}

const isOpen = one => statusOf(one) === "open";
const isListed = one => one.likely || filter.unlikely || one.number in decisions;
const classesOf = one => new Set([one.label, objectOf(one)?.label].filter(name => name !== undefined));

function showList(wanted = current) {
  showProgress();
  const listed = findings.filter(one => isListed(one) && (!filter.status || statusOf(one) === filter.status));
  const ofKind = one => !filter.kind || one.group === filter.kind, ofClass = one => !filter.class || classesOf(one).has(filter.class);
  for (const button of $("#kinds").children) {
    const {kind} = button.dataset;
    button.ariaPressed = kind === filter.kind;
    button.hidden = !!kind && kind !== filter.kind && !findings.some(one => isListed(one) && one.group === kind);
    button.lastChild.textContent = count(listed.filter(one => ofClass(one) && (!kind || one.group === kind)).length);
  }
  const classes = new Map(filter.class ? [[filter.class, 0]] : []);
  for (const name of listed.filter(ofKind).flatMap(one => [...classesOf(one)])) classes.set(name, (classes.get(name) ?? 0) + 1);
  const options = [...classes].sort(([a], [b]) => byName(a, b)).map(([name, many]) => new Option(`${name} (${count(many)})`, name));
  $("#class").replaceChildren(new Option("All classes", ""), ...options);
  $("#class").value = filter.class;
  $("#status").value = filter.status;
  $("#unlikely").checked = filter.unlikely;
  shown = listed.filter(one => ofKind(one) && ofClass(one));
  $("#list").replaceChildren(...shown.map(one => one.row));
  showProgress();
  go(shown.includes(wanted) ? wanted : shown.find(isOpen) ?? shown[0]);
}

function say(text, seconds = 4) {
  $("#toast").textContent = text;
  clearTimeout(say.timer);
  say.timer = setTimeout(() => $("#toast").textContent = "", 1000 * seconds);
}

function showHelp(heading) {
  $("#help h2").textContent = heading;
  $("#help").showModal();
}

// ---- Deciding

function remember() {
  try {
    localStorage.setItem(STORE, JSON.stringify({decisions, saved, filter, at: current?.number}));
  } catch {
    say("This browser cannot remember your decisions. Save them before you leave.");
    window.onbeforeunload = () => saved ? undefined : true;
  }
}

function recall() {
  try {
    const stored = JSON.parse(localStorage.getItem(STORE)) ?? {decisions, saved};
    ({decisions, saved} = stored);
    return stored;
  } catch {
    return {};
  }
}

/** One step of undo, however many decisions it changes. */
function change(update) {
  steps.push({decisions: {...decisions}, at: current});
  update();
  saved = false;
  showProgress();
}

/** The last word on an annotation holds, so that the saved file never conflicts with itself. */
function record(one, choice) {
  for (const other of findings.filter(other => choice.place !== undefined && other !== one)) {
    const earlier = decisions[other.number];
    if (earlier?.verdict !== "accept" || earlier.image !== choice.image || earlier.place !== choice.place) continue;
    const label = earlier.label && (choice.label ?? earlier.label), box = earlier.box && (choice.box ?? earlier.box);
    decisions[other.number] = removes(earlier) === removes(choice) ? {...earlier, label, box} : {verdict: "reject"};
    if (removes(earlier) !== removes(choice)) say("This replaces your earlier decision on the same annotation.");
  }
  decisions[one.number] = {...choice, verdict: "accept"};
}

function decide(choice) {
  const wasOpen = isOpen(current), at = shown.indexOf(current);
  change(() => choice ? record(current, choice) : decisions[current.number] = {verdict: "reject"});
  // Someone who is going over their decisions again wants the very next one.
  const next = wasOpen ? [...shown.slice(at), ...shown].find(isOpen) : shown[at + 1];
  go(next ?? current);
  if (wasOpen && !next && !findings.filter(isListed).some(isOpen)) showHelp("You have reviewed every finding");
  else if (wasOpen && !next) say("That was the last undecided finding under these filters.");
}

function chooseClass(label) {
  $("#picker").close();
  const same = label === objectOf(draft)?.label, action = draft.box ? draft.action : "relabel";
  decide(same && !draft.box ? null : {...draft, action, label: same ? undefined : label});
}

const byName = new Intl.Collator("en", {numeric: true}).compare;

function showClasses() {
  const typed = $("#picker input").value.trim().replace(/\s+/g, " "), query = typed.toLowerCase();
  const used = [current.label, ...steps.slice(-30).reverse().map(step => decisions[step.at?.number]?.label)];
  const all = new Set([...used, ...[...ownNames.keys()].sort(byName), ...Object.values(decisions).map(one => one.label)]);
  const spellings = name => [name, ownNames.get(name) ?? name].map(text => text.toLowerCase());
  const rank = name => Math.min(...spellings(name).map(text => text === query ? 0 : text.startsWith(query) ? 1 : text.includes(query) ? 2 : 3));
  const names = [...all].filter(name => name !== undefined && rank(name) < 3).sort((a, b) => rank(a) - rank(b));
  if (typed && !names.some(name => rank(name) === 0)) names.push(typed);
  $("#picker ol").replaceChildren(...names.slice(0, 200).map((name, place) => {
    const note = !all.has(name) ? "new class" : name === current.label ? "suggested" : (ownNames.get(name) ?? name) === name ? "" : ownNames.get(name);
    return element("li", {onclick: () => chooseClass(name), ariaCurrent: !place}, element("span", {}, name), element("small", {}, note));
  }));
}

const acts = {
  accept: () => decide(draft),
  reject: () => decide(null),
  remove: () => decide({action: "delete", image: draft.image, place: draft.place}),
  swap() {
    draft = {action: ACTIONS[current.kind], ...kept(current, draft)};
    showFinding();
  },
  choose() {
    $("#picker input").value = "";
    showClasses();
    $("#picker").showModal();
  },
  acceptAll() {
    const open = shown.filter(isOpen), settled = new Set();
    // What this step itself removes is as settled as what an earlier one did.
    change(() => open.sort((a, b) => removes(suggestion(b)) - removes(suggestion(a))).forEach(one => {
      const about = [one, ...(one.twin === undefined ? [] : [twinOf(one)])];
      if (about.some(({image, place}) => settled.has(target(image, place)))) return;
      record(one, suggestion(one));
      if (removes(suggestion(one))) settled.add(target(one.image, one.place));
    }));
    go(current);
    say(`Accepted ${count(open.filter(one => one.number in decisions).length)} findings. Undo takes them back.`);
  },
  undo() {
    const step = steps.pop();
    if (!step) return;
    [decisions, saved] = [step.decisions, false];
    if (step.at && !shown.includes(step.at)) Object.assign(filter, {kind: "", class: "", status: ""});
    showList(step.at);
  },
  previous: () => go(shown[shown.indexOf(current) - 1] ?? current),
  next: () => go(shown[shown.indexOf(current) + 1] ?? current),
  save() {
    const url = URL.createObjectURL(new Blob([decisionsFile()], {type: "text/csv"}));
    element("a", {href: url, download: "decisions.csv"}).click();
    saved = true;
    showProgress();
    say("Saved. Now run: ctxdask apply DATASET --decisions decisions.csv --out fixed", 8);
  },
  load: () => $("#file").click(),
  help: () => showHelp("How to review"),
};

function act(name) {
  acts[name]();
  remember();
}

const KEYS = {a: "accept", r: "reject", c: "choose", d: "remove", s: "swap", z: "undo", "?": "help",
  arrowleft: "previous", arrowup: "previous", k: "previous", arrowright: "next", arrowdown: "next", j: "next"};

document.onkeydown = event => {
  const key = event.key.toLowerCase(), held = event.ctrlKey || event.metaKey;
  if ($("dialog[open]") || event.altKey || event.target.tagName === "SELECT") return;
  if (key === "h" && !held) return $("#views").classList.add("plain");
  if (["-", "+", "="].includes(key) && !held) return widen(key === "-" ? 1.4 : 1 / 1.4);
  const name = held ? {s: "save", z: "undo"}[key] : KEYS[key], button = name && $(`[data-act=${name}]`);
  if (!button || (name !== "undo" && button.closest("[hidden]"))) return;
  event.preventDefault();
  // A key that is held down must not decide on findings that nobody saw.
  if (!event.repeat || name === "previous" || name === "next") act(name);
};
document.onkeyup = window.onblur = () => $("#views").classList.remove("plain");
document.onclick = ({target: clicked, detail}) => {
  const button = clicked.closest("button");
  if (clicked.tagName === "DIALOG" && clicked.id === "picker") clicked.close();
  if (button?.dataset.act) act(button.dataset.act);
  if (button?.dataset.kind !== undefined) setFilter({kind: button.dataset.kind});
  if (detail) button?.blur();
};

function widen(factor) {
  widening = clamp(widening * factor, 0.3, 10);
  showViews();
}

$("#zoom").addEventListener("wheel", event => widen(1.002 ** event.deltaY), {passive: true});

function setFilter(values) {
  Object.assign(filter, values);
  document.activeElement.blur();
  showList(null);
  remember();
}

$("#class").onchange = ({target: {value}}) => setFilter({class: value});
$("#status").onchange = ({target: {value}}) => setFilter({status: value});
$("#unlikely").onchange = ({target: {checked}}) => setFilter({unlikely: checked});
$("#picker input").oninput = showClasses;
$("#picker").onclose = remember;
$("#picker input").onkeydown = event => {
  const active = $("#picker [aria-current=true]");
  const next = {ArrowDown: active?.nextSibling, ArrowUp: active?.previousSibling}[event.key];
  if (event.isComposing || !(next || event.key === "Enter")) return;
  event.preventDefault();
  if (!next) return active?.click();
  [active.ariaCurrent, next.ariaCurrent] = [false, true];
  next.scrollIntoView({block: "nearest"});
};
$("#file").onchange = async ({target: input}) => {
  try {
    const {loaded, foreign} = readDecisions(await input.files[0].text());
    change(() => loaded.forEach(([one, choice]) => choice ? record(one, choice) : decisions[one.number] = {verdict: "reject"}));
    showList(null);
    remember();
    say(`Loaded ${count(loaded.length)} decisions.` + (foreign ? ` ${count(foreign)} are on no finding of this page, and were left out.` : ""), 8);
  } catch (error) {
    say(`Nothing was loaded: ${error.message}`, 10);
  }
  input.value = "";
};
window.onstorage = event => {
  const before = JSON.stringify(decisions);
  // Another tab has this page open. Undoing from here would now lose its decisions.
  if (event.key === STORE && JSON.stringify(recall().decisions) !== before) showList(steps.splice(0) && current);
};

findings.forEach((one, number) => {
  const onclick = () => { go(one); remember(); $("#stage").scrollIntoView({block: "nearest"}); };
  const group = one.kind === "copy" && images.get(one.image).split !== images.get(one.twin).split ? "leak" : one.kind;
  Object.assign(one, {number, group, row: element("li", {onclick}, element("span"), element("small", {}, percent(one)))});
});
const longShots = findings.filter(one => !one.likely).length, stored = recall();
$("#unlikely").parentNode.hidden = !longShots;
$("#unlikely + span").textContent = `Also ${count(longShots)} less likely`;
Object.assign(filter, stored.filter);
showList(findings[stored.at]);
new ResizeObserver(showViews).observe($("#views"));
