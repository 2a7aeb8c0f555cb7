// The state is the address's fragment, which a browser sends to nobody. Every control changes the
// state and calls `refresh`, which asks again for each panel whose question has changed.

const $ = (id) => document.getElementById(id);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

const SECONDS = 2, LONGER_SECONDS = 40, SLOW_MS = 200, SLIDING_MS = 120, DRAFT_MS = 30, FEW = 20;
const PICKERS = new Map(Object.entries({
  plans: { key: "lock", legend: "Lock what cannot change." },
  unknown: { key: "unknown", legend: "Tick the values that you do not know, or do not trust." },
  audit: { key: "tick", legend: "Tick some values. Do they settle the prediction, whatever the rest?" },
  preferred: { legend: "Give a weight above 0 to what a reason should name, and below 0 to what it should not." },
}));
const VERIFIED_IN_PART = {
  audit: ["Verify the nearest true reason", "This checks that reason alone."],
  preferred: ["Verify each reason", "This checks that each is a reason, and not that it is the one preferred."],
};

let state, model, original = new Map(), stops = [], fields = [], scrolled;
const requests = new Map(); // By panel: the last question, and the means to abort it.

/** An element. Its children are nodes or plain text, never markup. */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const button = (text, onclick) => element("button", { onclick }, text);
const named = (prefix) =>
  [...state].filter(([key]) => key.startsWith(prefix)).map(([key, text]) => [key.slice(prefix.length), text]);
const position = () => (state.get("row") === "new" ? null : Number(state.get("row") ?? model.first));
const tab = () => (PICKERS.has(state.get("tab")) ? state.get("tab") : "why");
const valueOf = (column) => state.get(`set.${column}`) ?? original.get(column) ?? "";

// Changing the state.

function change(edit, history = "pushState") {
  const before = String(state), focused = document.activeElement;
  edit();
  if (String(state) !== before) window.history[history](null, "", `#${state}`);
  refresh();
  if (!focused.checkVisibility()) $("name").focus({ preventScroll: true });
}

const put = (key, text) => (text === "" ? state.delete(key) : state.set(key, text));
const forget = (prefix) => named(prefix).forEach(([name]) => state.delete(prefix + name));

function type(typed) {
  for (const [column, text] of typed) {
    if (text === original.get(column)) state.delete(`set.${column}`);
    else state.set(`set.${column}`, text);
  }
}

function pickRow(row) {
  $("search").hidden = true;
  change(() => {
    forget("set.");
    state.delete("vary");
    state.set("row", row);
  });
}

// Asking the server.

async function post(path, body, signal) {
  const token = sessionStorage.getItem("token");
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(path, { method: "POST", headers, body, signal }).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (response.status === 401) {
    $("gate").hidden = false;
    $("page").hidden = true;
    $("token").focus();
    throw new Error(token ? "That is not this server's token." : "");
  }
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.message);
  return answer;
}

/** A quick answer replaces the last without a flicker. A slow one shows that it is on its way. */
function setBusy(place, busy) {
  if (busy && place.ariaBusy === "true") return;
  place.ariaBusy = busy;
  place.classList.remove("slow");
  clearTimeout(place.timer);
  if (busy) place.timer = setTimeout(() => place.classList.add("slow"), SLOW_MS);
}

/** Puts a panel's question, unless it is the same as before. No question empties the panel. */
async function ask(name, question, then, seconds = SECONDS) {
  const key = JSON.stringify(question), panel = $(name) ?? element("div");
  if (requests.get(name)?.key === key) return;
  requests.get(name)?.controller.abort();
  const controller = new AbortController(), { signal } = controller;
  requests.set(name, { key, controller });
  setBusy(panel, Boolean(question));
  if (!question) return panel.replaceChildren();
  const again = (limit) => () => {
    requests.get(name).key = "";
    ask(name, question, then, limit);
  };
  try {
    const answered = (draft) =>
      post(`explorer/${name}`, JSON.stringify({ ...question, draft, time_limit: seconds }), signal);
    let answer = await answered(seconds === SECONDS);
    if (answer.draft && !signal.aborted) {
      setBusy(panel, false);
      panel.innerHTML = answer.html;
      panel.append(element("p", { className: "quiet draft" }, "Widening the ranges…"));
      await new Promise((painted) => setTimeout(painted, DRAFT_MS)); // On few cores, widening would delay the frame.
      answer = await answered(false);
    }
    if (signal.aborted) return;
    const focused = all("button", panel).indexOf(document.activeElement);
    panel.innerHTML = answer.html ?? ""; // The server's templates escape all text.
    panel.append(actions(name, answer, answer.late && seconds === SECONDS && again(LONGER_SECONDS), signal));
    all("button", panel)[focused]?.focus({ preventScroll: true });
    then?.(answer);
  } catch (error) {
    if (signal.aborted) return;
    const retry = button("Try again", again(seconds));
    panel.replaceChildren(element("p", { className: "unanswered" }, error.message, " ", retry));
    then?.({});
  }
  setBusy(panel, false);
}

function actions(name, { saved, parts }, longer, signal) {
  const verdict = element("div", { role: "status" }), checked = parts ?? (saved ? [saved] : []), buttons = [];
  const [words, scope] = VERIFIED_IN_PART[name] ?? ["Verify", ""];
  if (checked.length) buttons.push(button(words, () => verify(checked, scope, verdict, signal)));
  if (saved) buttons.push(button("Download", () => download(name, saved)));
  if (longer && !["decision", "search"].includes(name)) buttons.push(button("Search longer", longer));
  return buttons.length ? element("div", { className: "actions" }, ...buttons, verdict) : "";
}

async function verify(answers, scope, place, signal) {
  if (place.ariaBusy === "true") return;
  setBusy(place, true);
  try {
    const claims = [];
    for (const answer of answers) claims.push(...(await post("api/verify", `{"answer": ${answer}}`, signal)).claims);
    const count = (status) => claims.filter((claim) => claim.status === status).length;
    const [refuted, open, total] = [count("refuted"), count("not checked"), `${claims.length} claims`];
    const headline = refuted ? `Rejected: an independent check refuted ${refuted} of ${total}.`
      : open ? `Not verified: nothing was refuted, but ${open} of ${total} could not be checked.`
      : `Verified: an independent check confirmed all ${total}.`;
    const lines = claims.map(({ status, name, detail }) =>
      element("li", {}, element("b", {}, status), ` ${name}: ${detail.replace("Raise time_limit.", "")}`));
    const details = element("details", {}, element("summary", {}, headline), element("ul", {}, ...lines));
    place.replaceChildren(details, scope);
  } catch (error) {
    place.replaceChildren(`Not verified. ${error.message}`);
  }
  setBusy(place, false);
}

function download(name, saved) {
  const href = URL.createObjectURL(new Blob([saved], { type: "application/json" }));
  element("a", { href, download: `${name}.json` }).click();
  URL.revokeObjectURL(href);
}

// Showing the state.

function refresh() {
  const at = position(), within = model.within && Number(state.get("within") ?? model.within);
  const row = { at, typed: Object.fromEntries(named("set.")) }, now = tab();
  const features = state.getAll(PICKERS.get(now)?.key), feature = state.get("vary") ?? fields[0].name;
  const weights = Object.fromEntries(named("weight.").map(([name, text]) => [name, Number(text)]));
  const goal = state.has("goal") ? Number(state.get("goal")) : null;
  const inTab = (name, options) => now === name && { ...row, ...options };

  ask("decision", row, showRow);
  ask("conditions", inTab("why", { within }));
  ask("strongest", inTab("why", { within }));
  ask("plans", inTab("plans", { within, features, goal }), announce);
  ask("unknown", features.length > 0 && inTab("unknown", { features }), announce);
  ask("audit", features.length > 0 && inTab("audit", { within, features }), announce);
  ask("preferred", inTab("preferred", { within, weights }), announce);
  ask("order", { at }, reorder);
  showDrawer(fields.find((field) => field.name === feature));
  ask("scale", feature !== "" && { ...row, feature }, showStops);

  for (const each of all("[data-tab]")) each.ariaCurrent = each.dataset.tab === now;
  for (const each of all("[data-in]")) each.hidden = each.dataset.in !== now;
  $("previous").disabled = !at;
  $("next").disabled = at === model.count - 1;
  $("undo").hidden = !named("set.").length;
  $("within").value = within;
  $("goal").value = goal ?? "";
  $("goal").closest("p").hidden = now !== "plans" || !model.goals.length;
  showValues();
  showPicker(now, features);
}

function announce() {
  $("announcement").textContent = $(tab())?.querySelector(".claim, .unanswered")?.textContent ?? "";
}

function showRow({ name = "", values = [] }) {
  $("name").textContent = name;
  original = new Map(values);
  showValues();
}

function showValues() {
  for (const field of fields) field.controls.forEach((control) => control.show());
  if (!stops.length || $("slider").matches(":active")) return;
  // Numbers compare as numbers, and dates as their texts do.
  const order = (text) => (Number.isNaN(Number(text)) ? text : Number(text));
  const own = valueOf(stops[0].typed[0][0]);
  setSlider(Math.max(0, stops.findLastIndex((stop) => own !== "" && order(stop.typed[0][1]) <= order(own))));
}

function setSlider(at) {
  $("slider").value = at;
  $("slider").ariaValueText = `${stops[at].typed[0][1]}: ${stops[at].label}`;
}

function showStops(answer) {
  stops = answer.stops ?? [];
  $("slider").hidden = !stops.length;
  $("slider").max = stops.length - 1;
  const own = $("scale").querySelector("[aria-pressed=true]");
  if (own) own.parentNode.scrollTop = scrolled ?? own.offsetTop - 3 * own.offsetHeight;
  showValues();
}

function showDrawer(open) {
  for (const field of fields) field.opener.ariaExpanded = field === open;
  $("drawer").hidden = !open;
  if (!open || $("drawer").parentNode === open.node) return;
  open.node.append($("drawer"));
  $("slider").ariaLabel = `Scale of ${open.title}`;
  $("scale").replaceChildren();
  scrolled = null;
  showStops({});
}

function showPicker(now, features) {
  $("picker").hidden = now === "why";
  $("picker").firstElementChild.textContent = PICKERS.get(now)?.legend ?? "";
  for (const { name, locked, pick } of now === "why" ? [] : fields) {
    pick.type = now === "preferred" ? "number" : "checkbox";
    pick.disabled = now === "plans" && locked;
    pick.title = pick.disabled ? "This is locked for everyone." : "";
    pick.checked = now !== "preferred" && (pick.disabled || features.includes(name));
    pick.value = state.get(`weight.${name}`) ?? "";
  }
}

function reorder({ order = [] }) {
  const rank = ({ name, place }) => (order.includes(name) ? order.indexOf(name) : order.length + place);
  const focused = document.activeElement;
  fields.sort((a, b) => rank(a) - rank(b));
  $("fields").append(...fields.map((field) => field.node));
  $("picks").append(...fields.map((field) => field.pick.parentNode));
  focused.focus({ preventScroll: true });
  refresh();
}

// The form.

/** The input for one column. What is being typed is left alone until the state's value changes. */
function control({ name, title, kind, levels }, list) {
  const options = levels.map((level) => element("option", { value: level }, level));
  const input = levels.length && levels.length <= 3 * FEW
    ? element("select", {}, ...options, element("option", { value: "" }, "missing"))
    : element("input", { placeholder: "missing", autocomplete: "off" });
  if (kind === "number") Object.assign(input, { type: "number", step: "any" });
  if (kind === "integer") input.type = "number";
  if (kind === "date") Object.assign(input, { type: "date", min: "1000-01-01" }); // Waits for the whole year.
  if (levels.length > 3 * FEW) {
    document.body.append(element("datalist", { id: list }, ...options));
    input.setAttribute("list", list);
  }
  let shown;
  input.ariaLabel = title;
  const isValid = () => (kind === "date" ? input.checkValidity() : input.reportValidity());
  input.onchange = () => isValid() && change(() => type([[name, input.value]]));
  input.show = () => {
    input.classList.toggle("changed", state.has(`set.${name}`));
    if (shown !== valueOf(name) || input !== document.activeElement) input.value = shown = valueOf(name);
  };
  return input;
}

/** One choice for a group of dummies. */
function oneHot({ title, inputs }) {
  const options = [...inputs, { title: "none" }].map((x) => element("option", {}, x.title));
  const select = element("select", { ariaLabel: title }, ...options);
  const spelled = ({ kind }, on) => (kind === "boolean" ? ["False", "True"] : ["0", "1"])[Number(on)];
  select.onchange = () => change(() => type(inputs.map((x, at) => [x.name, spelled(x, at === select.selectedIndex)])));
  select.show = () => {
    select.classList.toggle("changed", inputs.some((x) => state.has(`set.${x.name}`)));
    select.selectedIndex = [...inputs.map((x) => valueOf(x.name) === spelled(x, true)), true].indexOf(true);
  };
  return select;
}

function fieldOf(field, place) {
  const { name, title, inputs } = field;
  const controls = field.oneHot ? [oneHot(field)] : inputs.map((input, at) => control(input, `levels-${place}-${at}`));
  const opener = button(title, () => change(() => state.set("vary", opener.ariaExpanded === "true" ? "" : name)));
  const labelled = controls.length > 1 ? controls.map((x) => element("label", {}, x.ariaLabel, x)) : controls;
  const pick = element("input", { type: "checkbox", step: "any", placeholder: "0" });
  pick.onchange = () => change(() => {
    const { key } = PICKERS.get(tab());
    if (!key) put(`weight.${name}`, pick.value);
    else if (pick.checked) state.append(key, name);
    else state.delete(key, name);
  });
  const node = element("div", { className: "field" }, opener, ...labelled);
  $("fields").append(node);
  $("picks").append(element("label", {}, pick, title));
  return { ...field, place, controls, opener, pick, node };
}

function filtering(input, nodeOf) {
  input.hidden = fields.length <= FEW;
  input.oninput = () => {
    const has = (x) => x.title.toLowerCase().includes(input.value.trim().toLowerCase());
    for (const field of fields) nodeOf(field).hidden = !has(field) && !field.inputs.some(has);
  };
}

/** While it is dragged, the page follows several times a second, as one step of the history. */
function sliding(slider) {
  let timer, waiting, history = "pushState";
  const follow = () => {
    timer = waiting && setTimeout(follow, SLIDING_MS);
    if (waiting) change(() => type(waiting.typed), history);
    history = waiting || slider.matches(":active") ? "replaceState" : "pushState";
    waiting = null;
  };
  slider.onpointerdown = () => (history = "pushState");
  slider.oninput = () => {
    setSlider(slider.value);
    waiting = stops[slider.value];
    if (!timer) follow();
  };
}

function searching(query, results) {
  query.oninput = query.onfocus = query.onclick = () => {
    results.hidden = false;
    ask("search", { search: query.value });
  };
  query.parentNode.onkeydown = (event) => {
    const choices = [query, ...all("button", results)], step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      event.preventDefault();
      choices[choices.indexOf(document.activeElement) + step]?.focus();
    } else if (event.key === "Escape") {
      query.focus();
      results.hidden = true;
    } else if (event.key === "Enter" && event.target === query) {
      requests.delete("search");
      ask("search", { search: query.value }, () => results.querySelector("button")?.click());
    }
  };
  for (const kind of ["focusin", "pointerdown"]) {
    addEventListener(kind, ({ target }) => query.parentNode.contains(target) || (results.hidden = true));
  }
}

/** The buttons of fragments say in their data what they do. */
function clicked({ target }) {
  const chosen = target.closest("button"), { row, tab, tick, try: typed } = chosen?.dataset ?? {};
  if (chosen?.closest("[aria-busy=true]") && !row) return; // It belongs to an answer that is out of date.
  if (row) pickRow(row);
  if (tab) change(() => state.set("tab", tab));
  if (typed) change(() => {
    type(JSON.parse(typed));
    if (!chosen.closest("#scale")) state.delete("tab");
  });
  if (tick) change(() => {
    state.delete("tick");
    JSON.parse(tick).forEach((name) => state.append("tick", name));
  });
}

async function start() {
  try {
    model = await post("explorer/model", "{}");
  } catch (error) {
    return Object.assign($("fault"), { textContent: error.message, hidden: !error.message });
  }
  $("page").hidden = false;
  fields = model.fields.map(fieldOf);
  filtering($("filter"), (field) => field.node);
  filtering($("pick-filter"), (field) => field.pick.parentNode);
  sliding($("slider"));
  searching($("query"), $("search"));
  $("opaque").hidden = model.exact;
  $("within").closest("p").hidden = model.within === null;
  $("goal").append(...model.goals.map((goal, value) => element("option", { value }, goal)));
  for (const input of [$("within"), $("goal")]) {
    input.onchange = () => input.reportValidity() && change(() => put(input.id, input.value));
  }
  $("previous").onclick = () => pickRow(position() - 1);
  $("next").onclick = () => pickRow((position() ?? -1) + 1);
  $("new").onclick = () => pickRow("new");
  $("undo").onclick = () => change(() => forget("set."));
  $("to-values").onclick = () => $("values").scrollIntoView();
  $("scale").addEventListener("scroll", ({ target }) => (scrolled = target.scrollTop), true);
  addEventListener("click", clicked);
  onpopstate = () => {
    state = new URLSearchParams(location.hash.slice(1));
    refresh();
  };
  onpopstate();
}

$("gate").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", encodeURI($("token").value.trim()));
  location.reload();
};
start();
