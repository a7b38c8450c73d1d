// The view of one user: the list, what it was made from, and a way to click on it.

import { call } from "./api.js";
import { bar, byId, clipped, empty, fill, h, table } from "./dom.js";
import { count, counted, day, duration, moment } from "./format.js";

const LEVELS = ["Strongly dislikes", "Dislikes", "Neutral on", "Likes", "Loves"];

let visit = { user: "" }; // answers to an earlier one are dropped
let sending = false;

export const linkTo = (user) => `#${new URLSearchParams({ user })}`;

function fault(message) {
  byId("user-fault").hidden = !message;
  fill("user-fault", message);
}

function movement(place, before) {
  if (before < 0) return h("span.pill.good", "new");
  return before !== place && h(`span.moved.${before > place ? "up" : "down"}`, `${before > place ? "▲" : "▼"} ${Math.abs(before - place)}`);
}

function showList(own, found, earlier) {
  const most = Math.max(...found.items.map((choice) => choice.score));
  const rows = found.items.map((choice, place) => {
    const before = earlier ? earlier.items.findIndex(({ item }) => item === choice.item) : place;
    const row = h(
      "button.choice",
      { click: () => send(own, found, choice), "data-item": choice.item },
      h("span.place", place + 1),
      h("span.what", clipped(choice.title, "strong"), clipped(choice.reason, "muted")),
      h("span", movement(place, before)),
      h("span.share", `${(100 * choice.score).toFixed(1)}%`, bar(choice.score / most)),
      h("span.send", "Send click"),
    );
    if (before !== place && !matchMedia("(prefers-reduced-motion)").matches) {
      const from = before < 0 ? { opacity: 0 } : { transform: `translateY(${100 * (before - place)}%)` };
      row.animate([from, { opacity: 1, transform: "none" }], { duration: 450, easing: "ease-out" });
    }
    return h("li", row);
  });
  // Not `fill`: rows that look the same would keep the listeners of another user.
  byId("list").replaceChildren(...(rows.length ? rows : [h("li.empty", "Nothing to recommend yet.")]));
  fill("list-note", found.fallback ? `falling back on ${found.fallback}` : "with each item's chance of being chosen next");
}

function level({ level, items, attributes }) {
  const values = Object.entries(attributes).filter(([field]) => !["title", "name"].includes(field));
  const chips = (weights) => Object.entries(weights).map(([value, weight]) => h("span.chip", clipped(value), h("small", `${Math.round(100 * weight)}%`)));
  return h(
    "div.level",
    h("h3", LEVELS[level - 1], h("small", counted(items, "item"))),
    h("dl", values.map(([field, weights]) => [h("dt", clipped(field)), h("dd", chips(weights))])),
  );
}

function showPerson({ user, events, attributes, context, joined, history, profile, windows, window_days }) {
  const facts = [...Object.entries(attributes).map(([field, value]) => `${field}=${value}`), ...context];
  fill(
    "who",
    h("h1", clipped(user)),
    h("span.muted", counted(events, "event")),
    joined !== null && h("a.chip", { href: linkTo(joined) }, clipped(`logged in as ${joined}`)),
    facts.map((fact) => h("span.chip", clipped(fact))),
  );
  const deeds = history.map((own) => [clipped(own.title), clipped(own.rating === null ? own.type : `★ ${own.rating}`, "narrow"), moment(own.ts)]);
  fill("history", deeds.length ? table({ Item: "wide", Event: "", When: "number.muted" }, deeds) : empty("This user has no events."));
  fill("profile", profile.length ? profile.map(level) : empty("A profile needs events."));
  const most = Math.max(...windows.map((own) => own.events));
  const rows = windows.map((own) => [day(own.start), bar(own.events / most), count(own.events), clipped(own.favourites.join(" · "), "muted")]);
  fill("windows", rows.length ? table({ From: "", "": "gauge", Events: "number", "Most chosen": "wide" }, rows) : empty("No windows yet."));
  fill("windows-note", `of ${counted(window_days, "day")}; old ones are merged`);
}

async function send(own, earlier, choice) {
  if (sending || own !== visit) return;
  const { user } = own;
  const started = performance.now();
  sending = true;
  byId("list").classList.add("waiting");
  try {
    await call("v1/events", { wait: true }, { user, item: choice.item });
    const found = await call("dashboard/list", { user });
    if (own !== visit) return;
    fault("");
    showList(own, found, earlier);
    fill("outcome", "Sent a click on ", h("b", h("bdi", choice.title)), `. The new list was here in ${duration((performance.now() - started) / 1000)}.`);
  } catch (error) {
    fault(error.message);
    return;
  } finally {
    sending = false;
    byId("list").classList.remove("waiting");
  }
  call("dashboard/user", { user }).then((person) => own === visit && showPerson(person), (error) => fault(error.message));
}

async function suggest() {
  const users = await call("dashboard/users").catch(() => []);
  fill("examples", users.length > 0 && h("span.muted", "or try"), users.map((user) => h("a.chip", { href: linkTo(user) }, clipped(user))));
}

export async function show(user) {
  const own = (visit = { user });
  byId("user-id").value = user;
  byId("nobody").hidden = Boolean(user);
  byId("found").hidden = true;
  fill("outcome", "Choose an item, and watch the list change.");
  fault("");
  if (!byId("examples").hasChildNodes()) suggest();
  if (!user) return;
  try {
    const [found, person] = await Promise.all([call("dashboard/list", { user }), call("dashboard/user", { user })]);
    if (own !== visit) return;
    showList(own, found, null);
    showPerson(person);
    byId("found").hidden = false;
  } catch (error) {
    if (own === visit) fault(error.message);
  }
}
