// Chooses the view, asks for the key when the server wants one, and polls while the tab is seen.

import { call, key } from "./api.js";
import { byId, fill, h } from "./dom.js";
import * as system from "./system.js";
import * as user from "./user.js";

const POLL_MS = 1000;

let locked = false;
let polling = false;

function showHealth(problems, word) {
  byId("problems").hidden = !problems.length;
  fill("problems", problems.map((problem) => h("p", problem)));
  Object.assign(byId("health"), { hidden: false, className: `pill ${problems.length ? "bad" : "good"}`, textContent: word });
  document.title = problems.length ? `${word} · eddyrec` : "eddyrec";
}

async function poll() {
  if (locked || polling || document.hidden) return;
  polling = true;
  try {
    const overview = await call("dashboard/overview", { since: system.since() });
    showHealth(overview.now.problems, overview.now.problems.length ? "Unhealthy" : "Healthy");
    fill("prefix", overview.prefix === "eddyrec" ? "" : overview.prefix);
    byId("system").classList.remove("stale");
    system.show(overview);
  } catch (error) {
    byId("system").classList.add("stale");
    if (!locked) showHealth([error.message], "No contact");
  } finally {
    polling = false;
  }
}

function route() {
  const wanted = new URLSearchParams(location.hash.slice(1)).get("user");
  const view = locked ? "login" : wanted === null ? "system" : "user";
  for (const id of ["login", "system", "user"]) byId(id).hidden = id !== view;
  for (const id of ["system", "user"]) byId(`to-${id}`).ariaCurrent = id === view ? "page" : null;
  byId("forget").hidden = !key.get();
  if (wanted) byId("to-user").href = user.linkTo(wanted);
  if (view === "user") user.show(wanted);
  poll();
}

function onSubmit(id, act) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    act();
  });
}

addEventListener("locked", ({ detail }) => {
  key.set(null);
  locked = byId("problems").hidden = byId("health").hidden = true;
  fill("refusal", detail);
  route();
  byId("key").focus();
});

onSubmit("login", () => {
  key.set(byId("key").value.trim());
  byId("key").value = "";
  locked = false;
  route();
});

onSubmit("search", () => {
  const link = user.linkTo(byId("user-id").value);
  if (location.hash === link) route();
  else location.hash = link;
});

byId("forget").addEventListener("click", () => {
  key.set(null);
  location.reload();
});

addEventListener("hashchange", route);
document.addEventListener("visibilitychange", poll);
setInterval(poll, POLL_MS);
route();
