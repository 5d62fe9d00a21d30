// Everything that is shown goes through `el`, which makes text nodes and never parses markup.

const POLL_MS = 1000;
const PATIENCE_MS = 10000;
const BASE = location.origin + location.pathname.replace(/\/$/, "");
const COLOURS = ["#3b7bea", "#e8892b", "#22a699", "#a567e0", "#df5a8c", "#8aa629", "#38aede", "#a9774f"];
const NO_COLOUR = "#8b93a1";
const TONES = { up: "good", starting: "wary", restarting: "wary", probing: "wary", resting: "bad", retired: "bad" };
const SOURCES = {
  model: "the model",
  cache: "the model",
  rule: "a rule",
  gate: "its length",
  fallback: "a fallback",
};

let targets = [];

const byId = (id) => document.getElementById(id);
const sum = (rows, key) => rows.reduce((total, row) => total + row[key], 0);
const count = (number) => number?.toLocaleString("en") ?? "–";
const percent = (part, whole) => `${Math.round((100 * part) / (whole || 1))}%`;
const amount = (cost) => cost.toFixed(cost >= 1 ? 2 : cost >= 0.01 ? 4 : cost ? 6 : 0);
const clock = (time) => new Date(time).toLocaleTimeString("en-GB");
const hasFailed = (row) => row.status >= 400 || !row.complete;

function duration(ms) {
  if (ms == null) return "–";
  return ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`;
}

/** `kind` is a tag and its classes, as in "td.number". Children that are null or false are left out. */
function el(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  element.append(...children.flat().filter((child) => child != null && child !== false));
  return element;
}

function coloured(element, target) {
  const index = targets.findIndex((each) => each.name === target);
  element.style.setProperty("--colour", COLOURS[index % COLOURS.length] ?? NO_COLOUR);
  return element;
}

const named = (target) => coloured(el("span.named", target ?? "no target"), target);
const figure = (name, ...value) => el("div", el("dt", name), el("dd", ...value));

/** A column is [heading, classes, a function from a row to its cell's content]. */
function table(columns, rows) {
  const head = el("tr", columns.map(([heading, kind]) => el(`th.${kind}`, heading)));
  const body = rows.map((row) => el("tr", columns.map(([, kind, cell]) => el(`td.${kind}`, cell(row)))));
  return el("table", el("thead", head), el("tbody", body));
}

/** The busiest first, each as [name, its rows]. */
function grouped(traffic, key) {
  const groups = new Map();
  for (const row of traffic) groups.set(row[key], [...(groups.get(row[key]) ?? []), row]);
  return [...groups].sort(([, a], [, b]) => sum(b, "requests") - sum(a, "requests"));
}

function figures({ traffic, since, default_cost }) {
  const [requests, failed, cost] = ["requests", "failed", "cost"].map((key) => sum(traffic, key));
  const [input, output] = ["input_tokens", "output_tokens"].map((key) => sum(traffic, key));
  const tile = (name, value, remark, tone = "") =>
    figure(name, el(`b.${tone}`, value), el("span.quiet", remark));
  return [
    tile("Requests", count(requests), `since ${new Date(since).toLocaleString("en-GB")}`),
    tile("Failed", count(failed), `${percent(failed, requests)} of requests`, failed ? "bad" : ""),
    tile("Tokens", count(input + output), `${count(input)} in, ${count(output)} out`),
    cost || default_cost
      ? tile("Cost", amount(cost), `${amount(default_cost)} if all went to the default`)
      : tile("Cost", "–", "no priced target has been used"),
  ];
}

function targetCard(target) {
  const untried = target.state === "up" && !target.requests;
  const state = untried ? "untried" : (target.state ?? "no url");
  const facts = [target.model, target.context && `${count(target.context)} tokens`].filter(Boolean);
  const replicas = (target.replicas ?? []).map(({ url, reason }) =>
    reason ? el("p.bad", `${url}: ${reason}`) : el("p.quiet", url),
  );
  const load = el(
    "dl",
    figure("in flight", count(target.in_flight), target.queued > 0 && ` (${target.queued} queued)`),
    figure("requests", count(target.requests)),
    figure("failures", count(target.failures)),
    figure("first byte", duration(target.first_byte_ms)),
  );
  return el(
    "article.target",
    el("h3", named(target.name), el(`span.state.${TONES[state] ?? "quiet"}`, state)),
    el("div", el("p.quiet", facts.join(" · ")), replicas),
    el("div.tags", target.roles.map((role) => el("span.tag", role))),
    target.state && load,
  );
}

function targetCards() {
  const hint = el("p.quiet", "No target has a url. `turnout init` writes a policy for your servers.");
  return [...targets.map(targetCard), ...(targets.some((target) => target.state) ? [] : [hint])];
}

function trafficChart({ traffic }) {
  if (!traffic.length) return [el("p.quiet", 'Nothing yet. Send a request for the model "auto".')];
  const [classes, all] = [grouped(traffic, "class"), sum(traffic, "requests")];
  const most = sum(classes[0][1], "requests");
  const piece = ([target, rows]) => {
    const requests = sum(rows, "requests");
    const element = coloured(el("i"), target);
    element.style.width = `${(100 * requests) / most}%`;
    element.title = `${target ?? "no target"}: ${count(requests)}`;
    return element;
  };
  const bars = classes.flatMap(([label, rows]) => [
    el("span", label),
    el("div.bar", grouped(rows, "target").map(piece)),
    el("span.number", count(sum(rows, "requests"))),
    el("span.number.quiet", percent(sum(rows, "requests"), all)),
  ]);
  const columns = [
    ["Target", "", ([target]) => named(target)],
    ["Requests", "number", ([, rows]) => count(sum(rows, "requests"))],
    ["Share", "number", ([, rows]) => percent(sum(rows, "requests"), all)],
    ["Tokens", "number.extra", ([, rows]) => count(sum(rows, "input_tokens") + sum(rows, "output_tokens"))],
  ];
  if (sum(traffic, "cost")) columns.push(["Cost", "number", ([, rows]) => amount(sum(rows, "cost"))]);
  return [el("div.bars", bars), table(columns, grouped(traffic, "target"))];
}

function recentTable({ recent }) {
  if (!recent.length) return [el("p.quiet", "None yet.")];
  const setbacks = (row) =>
    row.attempts.filter((a) => a.failure).map((a) => el("small.wary", `${a.target}: ${a.failure}`));
  const status = (row) => (row.status < 400 && !row.complete ? "cut off" : row.status);
  const columns = [
    ["Time", "brief.quiet", (row) => clock(row.time)],
    ["Class", "brief", (row) => row.class],
    ["Confidence", "number.extra", (row) => row.confidence.toFixed(2)],
    ["Target", "", (row) => [named(row.target), ...setbacks(row)]],
    ["Route", "brief.quiet.extra", (row) => row.path],
    ["Status", "number", (row) => el(hasFailed(row) ? "span.bad" : "span", status(row))],
    ["Tokens in / out", "number.extra", (row) => `${count(row.input_tokens)} / ${count(row.output_tokens)}`],
    ["First token", "number.extra", (row) => duration(row.first_token_ms)],
    ["Whole reply", "number.extra", (row) => duration(row.total_ms)],
  ];
  if (recent.some((row) => row.text)) columns.push(["Text", "text.extra", (row) => row.text]);
  return [table(columns, recent)];
}

/** A part that has not changed is left alone, so that text can be selected in it. */
function show(id, children) {
  const [part, fresh] = [byId(id), el("div", children)];
  if (part.innerHTML !== fresh.innerHTML) part.replaceChildren(...fresh.childNodes);
}

async function ask(path, options) {
  const response = await fetch(BASE + path, { signal: AbortSignal.timeout(PATIENCE_MS), ...options });
  const body = await response.json();
  if (!response.ok) throw new Error(body.error.message);
  return body;
}

function showLink(text, tone) {
  show("link", text);
  byId("link").className = `state ${tone}`;
  document.body.classList.toggle("stale", tone === "bad");
}

async function refresh() {
  try {
    const data = await ask("/data");
    targets = data.targets;
    show("about", `${data.version} · model ${data.model}`);
    show("figures", figures(data));
    show("targets", targetCards());
    show("traffic", trafficChart(data));
    show("recent", recentTable(data));
    showLink(...(data.ready ? ["live", "good"] : ["classifier down", "wary"]));
  } catch {
    showLink("no answer", "bad");
  }
}

async function poll() {
  if (!document.hidden || !targets.length) await refresh();
  setTimeout(poll, POLL_MS);
}

/** A JSON object is a request's body, and any other text a prompt. */
function bodyOf(text) {
  if (!/^\s*\{\s*"/.test(text)) return { messages: [{ role: "user", content: text }] };
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new Error(`This starts as a JSON body, but is not valid: ${error.message}`);
  }
}

function explanation(reply, body) {
  const { text, needs, left_out, targets: steps } = reply.explain;
  const asked = targets.find((target) => [target.name, ...target.aliases].includes(body.model));
  const odds = Object.entries(reply.probabilities ?? {}).sort(([, a], [, b]) => b - a);
  const facts = [
    `Decided by ${SOURCES[reply.source] ?? reply.source}, with confidence ${reply.confidence.toFixed(2)}`,
    odds.length ? ` (${odds.map(([label, p]) => `${label} ${percent(p, 1)}`).join(", ")})` : "",
    reply.reason ? `: ${reply.reason}. ` : ". ",
    `It needs about ${count(needs.tokens)} tokens`,
    ...["tools", "images"].map((need) => (needs[need] ? `, and ${need}` : "")),
    ".",
  ];
  const omitted = Object.keys(left_out).join(", ");
  return [
    el("p.verdict", `${reply.class} → `, named(reply.device)),
    asked && el("p.wary", `Its "model" names ${asked.name}, which takes it unless an "only" row forbids that.`),
    el("p.quiet", facts.join("")),
    el("ol", steps.map((step) => el("li", step))),
    text && el("p.quiet", `The text that was read${omitted && `, less ${omitted}`}:`),
    text && el("blockquote", text),
  ];
}

async function explain(event) {
  event.preventDefault();
  try {
    const [request, api] = [bodyOf(byId("pasted").value), byId("api").value];
    const devices = targets.filter((target) => target.apis.includes(api)).map((target) => target.name);
    if (targets.length && !devices.length) throw new Error(`No target has "${api}" in its apis.`);
    const body = JSON.stringify({ request, devices, explain: true });
    show("explanation", explanation(await ask("/explain", { method: "POST", body }), request));
  } catch (error) {
    show("explanation", el("p.bad", error.message));
  }
}

byId("ask").addEventListener("submit", explain);
byId("pasted").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("ask").requestSubmit();
});
poll();
