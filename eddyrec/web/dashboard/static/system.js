// The view of the whole system.

import { call } from "./api.js";
import { chart } from "./chart.js";
import { bar, byId, clipped, empty, fill, h, table } from "./dom.js";
import { bytes, count, counted, duration, moment, score, short } from "./format.js";

const KEPT_S = 600;
const BEHIND_S = 5; // a partition that is less far behind is merely busy
const LETTERS_S = 10; // listing them costs the server a Kafka consumer
const JOBS = { route: "checks records", profile: "updates users", learn: "teaches the models", rank: "makes lists" };
const STATES = { serving: "good", training: "busy", failed: "bad", damaged: "bad", interrupted: "warn", "rolled back": "warn" };
const NO_REDIS = "Not known while Redis is down.";

const lags = Object.fromEntries(Object.keys(JOBS).map((stage) => [stage, (point) => point.lag_s[stage]]));
const charts = [
  chart("throughput", { applied: (point) => point.applied_per_s, learned: (point) => point.learned_per_s }, short, 2),
  chart("latency", { median: (point) => point.latency_p50_s, p99: (point) => point.latency_p99_s }, duration, 0.1),
  chart("lag", lags, duration, 1),
];
let points = [];
let letters = { total: null, at: 0 };

export const since = () => points.at(-1)?.ts ?? 0;

const refused = (status) => status && status.events_rejected + status.items_rejected + status.users_rejected;

function tiles({ status, stages }) {
  const tile = (name, value, note) => h("div.card.tile", h("h2", name), h("strong", value), h("span.muted", note));
  const last = points.at(-1) ?? {};
  const timed = points.findLast((point) => point.latency_p50_s !== null);
  const age = timed && last.ts - timed.ts > 5 ? `, ${duration(last.ts - timed.ts)} ago` : "";
  const behind = stages.length ? Math.max(...stages.map((own) => own.seconds)) : null;
  return [
    tile("Events a second", short(last.applied_per_s), `${count(status?.events_applied)} in all`),
    tile("Event to list", duration(timed?.latency_p50_s), timed ? `median; p99 ${duration(timed.latency_p99_s)}${age}` : "no live events lately"),
    tile("Lag", duration(behind), stages.length ? `${counted(status.lag_events, "event")} to learn` : "not known"),
    tile("Live NDCG@10", score(status?.quality.ndcg?.ranker), `${count(status && (status.quality.scored ?? 0))} events scored`),
    tile("Users", count(status?.users), `and ${counted(status?.items, "item")}`),
    tile("Dead letters", count(refused(status)), `${counted(status?.events_duplicate, "duplicate")} dropped`),
  ];
}

function stage(own, prefix) {
  const unit = own.stage === "rank" ? "list" : "event";
  const [kind, state] = own.stalled ? ["bad", "stalled"] : own.workers ? ["good", counted(own.workers, "worker")] : ["warn", "no worker"];
  const cells = own.partitions.map(({ topic, partition, events, seconds }) => {
    const level = !events ? "" : seconds < BEHIND_S && !own.stalled ? "busy" : own.stalled ? "bad" : "warn";
    const name = own.stage === "route" ? `${topic.replace(`${prefix}.`, "")} ${partition}` : own.stage === "learn" ? "lessons" : `shard ${partition}`;
    const title = `${topic}, partition ${partition}: ${counted(events, unit)}, ${duration(seconds)}`;
    return h(`li.${level}`, { title }, h("span.clipped", name), h("b", short(events)), h("span", seconds ? duration(seconds) : "\u00a0"));
  });
  return h(
    "div.stage",
    { "data-stage": own.stage },
    h("h3", own.stage, h("small", JOBS[own.stage]), h(`span.pill.${kind}`, state)),
    h("p", h("strong", counted(own.events, unit)), h("span.muted", own.seconds ? `${duration(own.seconds)} behind` : own.events ? "under way" : "up to date")),
    h("ul.cells", cells),
  );
}

/** Rows of [name, value, text, class], with bars to one scale. */
function bars(rows) {
  const most = Math.max(...rows.map(([, value]) => value));
  return h("div.bars", rows.map(([name, value, text, kind]) => [name, bar(value / most, kind), h("span.number", text)]));
}

function quality({ ndcg = {}, drifts, hit_rate }) {
  const models = Object.entries(ndcg).sort((first, second) => second[1] - first[1]);
  if (!models.length) return empty("No events have been scored since the learner started.");
  return [
    bars(models.map(([name, value]) => [clipped(name, name === "ranker" ? "strong" : ""), value, score(value), name === "ranker" ? "" : "faint"])),
    h("p.note", `The ranker blends the others. Its top ten held ${(100 * hit_rate).toFixed(1)}% of choices. ${counted(drifts, "drift")} found.`),
  ];
}

function memory({ now, stall_s, server_memory_bytes }) {
  const row = (name, note, size, kind) => [h("span.clipped", { title: note }, name, " ", h(`small.${kind ?? "muted"}`, note)), size, bytes(size), kind];
  const workers = now.workers.map((own) => {
    const silent = now.ts - own.ts - own.busy_s > stall_s;
    return silent ? row(own.role, `silent for ${duration(now.ts - own.ts)}`, own.memory_bytes, "bad") : row(own.role, `${own.host}:${own.pid}`, own.memory_bytes);
  });
  const limit = now.redis.limit_bytes;
  return bars([row("Redis", limit ? `of ${bytes(limit)}` : "no limit", now.redis.used_bytes), ...workers, row("HTTP", "this server", server_memory_bytes)]);
}

function tables(workers) {
  const [learner] = workers.filter((own) => own.role === "learn" && own.partitions.length).sort((first, second) => second.ts - first.ts);
  if (!learner) return empty("No learner has reported.");
  const sizes = Object.entries(learner.vitals.tables).sort((first, second) => second[1].bytes - first[1].bytes);
  return table({ Table: "wide", Rows: "number", Size: "number" }, sizes.map(([name, own]) => [clipped(name), count(own.rows), bytes(own.bytes)]));
}

function versions(ledgers) {
  const all = Object.entries(ledgers).flatMap(([model, own]) => own.map((version) => ({ model, ...version })));
  if (!all.length) return empty("Nothing has been trained yet. That starts after train_events events, or train_every_s.");
  const current = (own) => ["serving", "training"].includes(own.state);
  return table(
    { Model: "wide", State: "", Started: "muted", Score: "number", Rival: "number", Took: "number" },
    all
      .sort((first, second) => current(second) - current(first) || second.ts - first.ts)
      .map((own) => [
        [clipped(`${own.model} v${own.number}`), own.note ? clipped(own.note, "muted") : null],
        h(`span.pill.${STATES[own.state] ?? ""}`, own.state),
        moment(own.ts),
        score(own.score),
        score(own.rival_score),
        own.device ? `${duration(own.seconds)} ${own.device}` : "–",
      ]),
  );
}

function letter(own) {
  const facts = h("small.muted", moment(own.ts), " · ", own.origin, own.replayed && " · replayed");
  return h("div.letter", h("p.strong", own.reason), clipped(own.text, "code"), facts);
}

async function followLetters(now) {
  const total = refused(now.status);
  if (total === letters.total || now.ts < letters.at + LETTERS_S) return;
  letters = { total, at: now.ts };
  try {
    const found = await call("v1/dead-letters", { limit: 20 });
    fill("dead", found.length ? found.map(letter) : empty("No record has been refused lately."));
  } catch (error) {
    letters.total = null;
    fill("dead", empty(error.message));
  }
}

export function show(overview) {
  const { now, prefix } = overview;
  const last = since();
  points = [...points, ...overview.points.filter((point) => point.ts > last)].filter((point) => point.ts > now.ts - KEPT_S);
  if (byId("system").hidden) return;
  fill("tiles", tiles(now));
  for (const draw of charts) draw(points);
  fill("stages", now.stages.length ? now.stages.map((own) => stage(own, prefix)) : empty("Lag needs both Kafka and Redis."));
  fill("quality", now.status ? quality(now.status.quality) : empty(NO_REDIS));
  fill("memory", now.status ? memory(overview) : empty(NO_REDIS));
  fill("tables", now.status ? tables(now.workers) : empty(NO_REDIS));
  fill("versions", now.status ? versions(now.versions) : empty(NO_REDIS));
  if (now.stages.length) followLetters(now);
  else if (letters.total === null) fill("dead", empty("Not known while a server is down."));
}
