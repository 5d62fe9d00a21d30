// Everything that is shown goes through `el`, which makes text nodes and never parses markup.

const POLL_MS = 1000;
const TIMEOUT_MS = 10000;
const BASE = location.origin + location.pathname.replace(/\/$/, "");
const COLOURS = ["#3b7bea", "#e8892b", "#22a699", "#a567e0", "#df5a8c", "#8aa629", "#38aede", "#a9774f"];
const NO_COLOUR = "#8b93a1";
const TONES = { up: "good", starting: "wary", restarting: "wary", probing: "wary", resting: "bad", retired: "bad" };
const PERIODS = { day: "today", month: "this month" };
const BODY_FIELDS = ["messages", "input", "prompt", "contents"];
const SOURCES = {
  model: "The model gave the class",
  cache: "The model gave the class",
  rule: "A rule gave the class",
  gate: "Its length or shape gave the class",
  fallback: "The model did not answer, so it got the fallback class",
  named: "It names its target, so it needs no class",
  stored: "It continues an earlier request, whose class it keeps",
};

let targets = [];
let newestId = "";
let paused = false;

// Formatting

const count = (number) => number?.toLocaleString("en") ?? "–";
const counted = (number) => `${count(number)} request${number === 1 ? "" : "s"}`;
const percent = (part, whole) => `${Math.round((100 * part) / (whole || 1))}%`;
const amount = (cost) => cost?.toFixed(cost >= 1 ? 2 : cost >= 0.0001 ? 4 : cost ? 6 : 0) ?? "unknown";
const clock = (time) => new Date(time).toLocaleTimeString("en-GB");
const date = (time) => new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" });
const moment = (time) => (new Date(time).toDateString() === new Date().toDateString() ? clock(time) : date(time));
const joined = (parts, separator = ", ") => parts.filter(Boolean).join(separator);

function duration(ms) {
  if (ms == null) return "–";
  return ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`;
}

/** A sum of costs that lacks `unknown` requests is only a lower bound. */
function bounded(cost, unknown) {
  if (unknown) return cost ? `> ${amount(cost)}` : "unknown";
  return cost == null ? "–" : amount(cost);
}

const costOf = (totals) => bounded(totals.cost, totals.unpriced + totals.uncounted);
const defaultCostOf = (totals) => bounded(totals.default_cost, totals.default_unpriced + totals.uncounted);

// Elements

const byId = (id) => document.getElementById(id);

/** `kind` is a tag and its classes, as in "td.number". Children that are null, false or "" are left out. */
function el(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

function coloured(element, target) {
  const index = targets.findIndex((each) => each.name === target);
  element.style.setProperty("--colour", COLOURS[index % COLOURS.length] ?? NO_COLOUR);
  return element;
}

function segment(share) {
  const element = el("i");
  element.style.width = `${100 * Math.min(share, 1)}%`;
  return element;
}

const named = (target) => coloured(el("span.named", target ?? "(none)"), target);
const figure = (name, ...value) => el("div", el("dt", name), el("dd", ...value));

/** A column is [heading, classes, a function from a row to its cell's content]. */
function table(columns, rows) {
  const head = el("tr", columns.map(([heading, kind]) => el(`th.${kind}`, heading)));
  const body = rows.map((row) => el("tr", columns.map(([, kind, cell]) => el(`td.${kind}`, cell(row)))));
  return el("table", el("thead", head), el("tbody", body));
}

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node);
}

/** Replaces only the children that differ, and leaves selected text alone until it is released. */
function patch(old, fresh) {
  const [before, after] = [[...old.childNodes], [...fresh.childNodes]];
  before.forEach((node, index) => {
    const next = after[index];
    if (node.isEqualNode(next)) return;
    // A row or an item is one fact, so its parts must not be updated separately.
    const divisible = node.hasChildNodes() && !node.matches("tr, li");
    if (divisible && node.cloneNode().isEqualNode(next?.cloneNode())) patch(node, next);
    else if (!isSelected(node)) node.replaceWith(...(next ? [next] : []));
  });
  old.append(...after.slice(before.length));
}

const show = (id, children) => patch(byId(id), el("div", children));

// Totals, targets and budgets

function figures({ totals, saving, since }) {
  const tile = (name, value, remark, tone = "") => figure(name, el(`b.${tone}`, value), el("span.quiet", remark));
  const tally = (name, number, tone) =>
    tile(name, count(number), `${percent(number, totals.requests)} of requests`, number ? tone : "");
  const cached = totals.cached_tokens && ` (${percent(totals.cached_tokens, totals.input_tokens)} cached)`;
  const about = totals.estimated ? "about " : "";
  const comparison =
    saving != null
      ? `${about}${percent(Math.abs(saving), 1)} ${saving < 0 ? "more" : "less"} than ${defaultCostOf(totals)} on the default`
      : totals.unpriced || totals.uncounted || totals.default_unpriced
        ? "the saving is unknown"
        : totals.cost
          ? "the default is free"
          : "no priced target has been used";
  return [
    tile("Requests", count(totals.requests), `since ${moment(since)}`),
    tally("Failed", totals.failed, "bad"),
    tally("Failovers", totals.failovers, "wary"),
    tally("Escalated", totals.escalated, "wary"),
    tile(
      "Tokens",
      count(totals.input_tokens + totals.output_tokens),
      `${count(totals.input_tokens)} in${cached || ""}, ${count(totals.output_tokens)} out`,
    ),
    tile("Cost", costOf(totals), comparison),
  ];
}

/** Says what the costs leave out, and on which targets. */
function notes({ totals, by }) {
  const note = (field, sentence) => {
    const names = by.target.filter((own) => own[field]).map((own) => own.name);
    return totals[field] > 0 && el("p", sentence(`${counted(totals[field])} to ${joined(names)}`));
  };
  return [
    note("unpriced", (which) => `The cost leaves out ${which}, because the policy gives no price.`),
    note("uncounted", (which) => `Tokens and cost leave out ${which}, because no usage was reported.`),
    note("estimated", (which) => `Tokens are estimated for ${which}, because no usage was reported.`),
    totals.default_unpriced > 0 && el("p", "The default has no price, so there is nothing to compare the cost with."),
  ];
}

function budgetMeter({ kind, name, period, limit, spent }) {
  const tone = spent >= limit ? "bad" : spent >= 0.8 * limit ? "wary" : "good";
  const title = `${kind === "key" ? `Budget of ${name} ` : "Budget "}${PERIODS[period]}`;
  const state = `${spent >= limit ? "spent: " : ""}${amount(spent)} of ${limit}`;
  return el(
    "div.budget",
    el("p", el("span.quiet", title), el(spent >= limit ? "span.bad" : "span", state)),
    el(`div.bar.${tone}`, segment(limit ? spent / limit : 1)),
  );
}

function targetCard(target, budgets) {
  const own = budgets.filter(({ kind, name }) => kind === "target" && name === target.name);
  const isSpent = own.some(({ spent, limit }) => spent >= limit);
  const untried = target.state === "up" && !target.requests;
  const state = isSpent ? "budget spent" : untried ? "untried" : (target.state ?? "no url");
  const facts = [
    target.model,
    target.context && `${count(target.context)} tokens`,
    target.hosted && (target.priced ? "hosted" : "hosted, no price"),
  ];
  const replicas = (target.replicas ?? []).map(({ url, state }) =>
    state === "up" ? el("p.quiet", url) : el(`p.${TONES[state]}`, `${url} (${state})`),
  );
  const load = el(
    "dl",
    figure("in flight", count(target.in_flight), target.queued > 0 && ` (${target.queued} queued)`),
    figure("attempts", count(target.requests)),
    figure("times down", count(target.failures)),
    figure("first byte", duration(target.first_byte_ms)),
  );
  const failures = target.last_failures.map(({ time, message, count: times }) =>
    el("li", el("time.quiet", moment(time)), el("span.bad", message, times > 1 && ` (${count(times)} times)`)),
  );
  return el(
    "article.target",
    el("h3", named(target.name), el(`span.state.${isSpent ? "bad" : (TONES[state] ?? "quiet")}`, state)),
    el("div", el("p.quiet", joined(facts, " · ")), replicas),
    el("div.tags", target.roles.map((role) => el("span.tag", role))),
    target.state && load,
    own.map(budgetMeter),
    failures.length > 0 && el("ul.failures", failures),
  );
}

function targetCards({ budgets }) {
  const hint = el("p.quiet", "No target has a url. `turnout init` writes a policy for your servers.");
  return [...targets.map((target) => targetCard(target, budgets)), !targets.some((target) => target.state) && hint];
}

/** A table of the totals for each value of one of a cell's fields, with bars that are coloured by target. */
function breakdown({ by, cells }, field, heading, name = (own) => own.name) {
  const chart = (own) => {
    const shares = new Map();
    for (const { target, requests } of cells.filter((cell) => cell[field] === own.name && cell.requests)) {
      shares.set(target, (shares.get(target) ?? 0) + requests / by[field][0].requests);
    }
    const piece = ([target, share]) => Object.assign(coloured(segment(share), target), { title: target });
    return el("div.bar", [...shares].map(piece));
  };
  const columns = [
    [heading, "", name],
    ["", "chart", chart],
    ["Requests", "number", (own) => count(own.requests)],
    ["Cost", "number", costOf],
    ["On default", "number.extra", defaultCostOf],
  ];
  return table(columns, by[field]);
}

function trafficPanel(data) {
  const { requests, masked } = data.totals;
  if (!requests) return el("p.quiet", 'Nothing yet. Send a request for the model "auto".');
  return [
    breakdown(data, "label", "Class"),
    breakdown(data, "target", "Target", (own) => named(own.name)),
    masked > 0 && el("p.quiet", `Secrets were masked in ${counted(masked)}.`),
  ];
}

function keysPanel(data) {
  const budgets = data.budgets.filter(({ kind }) => kind === "key");
  const isUsed = data.by.key.some((own) => own.name !== "(main)");
  if (!isUsed && !budgets.length) return [];
  return [el("h2", "Keys"), isUsed && breakdown(data, "key", "Key"), ...budgets.map(budgetMeter)];
}

function escalationsPanel({ escalations }) {
  const columns = [
    ["Reason", "", ([reason]) => reason],
    ["Requests", "number", ([, requests]) => count(requests)],
  ];
  return escalations.length ? [el("h2", "Escalations"), table(columns, escalations)] : [];
}

// Recent requests

const hasFailed = (row) => row.status >= 400 || !row.complete;
const statusOf = (row) => (row.status === 499 ? "left" : row.status < 400 && !row.complete ? "cut off" : row.status);
const failuresOf = (row) => row.attempts.filter((a) => a.failure).map((a) => `${a.target}: ${a.failure}`);

/** A target that failed is listed among the attempts, and not again here. */
function skipsOf(row) {
  const skipped = Object.entries(row.skipped).filter(([name]) => !row.attempts.some((a) => a.target === name && a.failure));
  return skipped.map(([name, reason]) => `${name}: ${reason}`);
}

function tagsOf(row) {
  const tags = { failover: row.failover, escalated: row.escalated, masked: row.masked };
  return Object.keys(tags).filter((tag) => tags[tag]);
}

function decidedBy({ source, confidence, difficulty }) {
  const byModel = source === "model" || source === "cache";
  const scores = byModel && joined([`, with confidence ${confidence.toFixed(2)}`, difficulty != null && `difficulty ${difficulty.toFixed(2)}`], " and ");
  return source && `${SOURCES[source] ?? source}${scores || ""}.`;
}

function usageOf(row) {
  if (row.input_tokens == null) return row.target && "The target reported no usage.";
  const cached = row.cached_tokens ? ` (${count(row.cached_tokens)} from the cache)` : "";
  const estimated = row.estimated ? " These are estimates, because the target reported no usage." : "";
  return `${count(row.input_tokens)} in${cached}, ${count(row.output_tokens)} out.${estimated}`;
}

function requestDetails(row) {
  const list = (lines) => lines.length > 0 && el("ul", lines.map((line) => el("li", line)));
  const discarded = row.attempts.filter((a) => a.cost).map((a) => `${amount(a.cost)} of it for the reply from ${a.target}`);
  const request = [row.path, date(row.time), row.key && `key ${row.key}`, row.conversation && `conversation ${row.conversation}`];
  const facts = {
    "Went to": row.target && joined([row.target, row.reason], ": "),
    Error: row.error ? el("span.bad", row.error) : row.status === 499 && "The client left before the reply began.",
    Class: decidedBy(row),
    Escalated: row.escalated,
    "Passed over": list(skipsOf(row)),
    "Failed on": list(failuresOf(row)),
    Changes: joined([
      row.translated && `translated to ${row.translated}`,
      row.masked && `${row.masked} secret${row.masked === 1 ? "" : "s"} masked`,
      row.moved_from && `moved from ${row.moved_from}, which signed its reasoning`,
    ]),
    Tokens: usageOf(row),
    Cost: row.input_tokens != null && joined([amount(row.cost), ...discarded]) + `; ${amount(row.default_cost)} on the default`,
    Time: joined([row.first_token_ms != null && `${duration(row.first_token_ms)} to the first token`, `${duration(row.total_ms)} in all`]),
    Request: [el("code", row.id), " · ", joined(request, " · ")],
    Text: row.text && el("blockquote", row.text),
  };
  return el("dl", Object.entries(facts).map(([name, value]) => value && figure(name, value)));
}

function requestRow(row) {
  const unusual = row.error || row.escalated || failuresOf(row)[0] || skipsOf(row)[0];
  const [tags, guess] = [tagsOf(row), row.estimated ? "~" : ""];
  const tokens = `${guess}${count(row.input_tokens)} / ${guess}${count(row.output_tokens)}`;
  const summary = el(
    "summary.columns",
    el("span.quiet", clock(row.time)),
    el("span", row.class),
    named(row.target),
    el(
      `span.why.${unusual ? "" : "quiet"}.${unusual || tags.length ? "" : "usual"}`,
      tags.map((tag) => el(`span.state.${tag === "masked" ? "quiet" : "wary"}`, tag)),
      unusual || row.reason,
    ),
    el(`span.number.${hasFailed(row) ? "bad" : ""}`, statusOf(row)),
    el("span.number.extra", row.input_tokens != null ? tokens : hasFailed(row) ? "–" : "no usage"),
    el("span.number.extra", row.cost == null && hasFailed(row) ? "–" : `${row.cost ? guess : ""}${amount(row.cost)}`),
    el("span.number.extra", duration(row.total_ms)),
  );
  const words = [row.class, row.target, row.key, row.path, statusOf(row), unusual, row.reason, row.text, ...tags];
  words.push(...skipsOf(row), ...failuresOf(row), hasFailed(row) && "failed", row.estimated && "estimated");
  const element = el("details", summary, requestDetails(row));
  return Object.assign(element, { request: row, words: joined(words, "\n").toLowerCase() });
}

function applyFilter() {
  const [rows, words] = [[...byId("requests").children], byId("filter").value.toLowerCase().split(/\s+/)];
  for (const row of rows) {
    const ids = [row.request.id, row.request.conversation];
    const matches = (word) => row.words.includes(word) || (word.length > 5 && ids.some((id) => id?.includes(word)));
    row.hidden = !words.every(matches);
  }
  const shown = rows.filter((row) => !row.hidden).length;
  const all = rows.length ? "open a row to see why" : "none yet";
  show("matching", shown < rows.length ? `${shown} of the last ${rows.length} match` : all);
}

/** A row that is open or has selected text is kept, and stays where it is on the screen. */
function addRequests({ recent, kept }) {
  const [list, viewport] = [byId("requests"), byId("recent")];
  const rows = [...list.children];
  const isHeld = (row) => row.open || isSelected(row);
  const isInView = (row) => {
    const [box, view] = [row.getBoundingClientRect(), viewport.getBoundingClientRect()];
    return box.bottom > view.top && box.top < view.bottom;
  };
  const anchor = rows.find((row) => !row.hidden && isHeld(row) && isInView(row));
  const top = anchor?.getBoundingClientRect().top;
  const known = new Set(rows.map((row) => row.request.id));
  list.prepend(...recent.filter((row) => !known.has(row.id)).map(requestRow));
  for (const row of [...list.children].slice(kept)) if (!isHeld(row)) row.remove();
  newestId = recent[0]?.id ?? newestId;
  applyFilter();
  if (anchor) viewport.scrollTop += anchor.getBoundingClientRect().top - top;
}

// Polling

async function ask(path, options) {
  const response = await fetch(BASE + path, { signal: AbortSignal.timeout(TIMEOUT_MS), ...options });
  return [response.ok, await response.json()];
}

function showLink(text, tone) {
  show("link", text);
  byId("link").className = `state ${tone}`;
  document.body.classList.toggle("stale", tone === "bad");
}

async function refresh() {
  const [ok, data] = await ask(`/data?after=${encodeURIComponent(newestId)}`).catch(() => [false]);
  if (paused) return;
  if (!ok) return showLink("no answer", "bad");
  targets = data.targets;
  show("about", `${data.version} · model ${data.model}`);
  show("figures", figures(data));
  show("notes", notes(data));
  show("targets", targetCards(data));
  show("traffic", trafficPanel(data));
  show("keys", keysPanel(data));
  show("escalations", escalationsPanel(data));
  addRequests(data);
  showLink(...(data.ready ? ["live", "good"] : ["classifier down", "wary"]));
}

async function poll() {
  try {
    if (!paused && (!document.hidden || !targets.length)) await refresh();
  } finally {
    setTimeout(poll, POLL_MS);
  }
}

function togglePause() {
  paused = !paused;
  show("pause", paused ? "Resume" : "Pause");
  if (paused) showLink("paused", "wary");
  else refresh();
}

// Where would this go?

/** Only a JSON object with a conversation in it is a body. Any other text is a prompt, even if it is JSON. */
function readPasted(text) {
  try {
    const body = JSON.parse(text);
    return { body: BODY_FIELDS.some((field) => body?.[field] != null) && body };
  } catch (error) {
    const looksLikeBody = /^\s*\{/.test(text) && BODY_FIELDS.some((field) => text.includes(`"${field}"`));
    return { warning: looksLikeBody && `This is not valid JSON, so it was read as a prompt: ${error.message}` };
  }
}

function explanation(reply) {
  const { text, needs, left_out = {}, targets: steps = [] } = reply.explain ?? {};
  const odds = Object.entries(reply.probabilities ?? {}).sort(([, a], [, b]) => b - a);
  const classless = reply.source === "named" || reply.source === "stored";
  const features = ["tools", "images"].filter((need) => needs?.[need]);
  const facts = [
    decidedBy(reply),
    odds.length > 0 && `Its probabilities: ${joined(odds.map(([label, p]) => `${label} ${percent(p, 1)}`))}.`,
    reply.reason && `Reason: ${reply.reason}.`,
    needs && `It needs ${joined([`about ${count(needs.tokens)} tokens`, ...features], " and ")}.`,
  ];
  const omitted = joined(Object.keys(left_out));
  return [
    reply.error
      ? el("p.bad", reply.error.message)
      : el("p.verdict", `${classless ? `(${reply.source})` : reply.class} → `, named(reply.device)),
    el("p.quiet", joined(facts, " ")),
    el("ol", steps.map((step) => el("li", step))),
    text && el("p.quiet", `The text that was read${omitted && `, without its ${omitted}`}:`),
    text && el("blockquote", text),
  ];
}

async function explain(event) {
  event.preventDefault();
  const [text, api] = [byId("pasted").value, byId("api").value];
  const { body, warning } = readPasted(text);
  const options = { method: "POST", body: body ? text : JSON.stringify({ state: text }) };
  const unanswered = () => [false, { error: { message: "Turnout did not answer." } }];
  const [, reply] = await ask(`/explain?explain=1${body && api ? `&api=${api}` : ""}`, options).catch(unanswered);
  byId("explanation").replaceChildren(...el("div", warning && el("p.wary", warning), explanation(reply)).childNodes);
}

byId("pause").addEventListener("click", togglePause);
byId("filter").addEventListener("input", applyFilter);
byId("requests").addEventListener("click", (event) => {
  const summary = event.target.closest("summary");
  if (summary && isSelected(summary)) event.preventDefault(); // a drag that selects text ends in a click
});
byId("ask").addEventListener("submit", explain);
byId("pasted").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("ask").requestSubmit();
});
poll();
