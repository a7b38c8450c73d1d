// Calls the server. The key travels in a header, and is kept only as long as the tab.

const STORED = "eddyrec-key";
const PATIENCE_MS = 40_000; // the server waits for an event for 30 s

export const key = {
  get: () => sessionStorage.getItem(STORED),
  set: (value) => (value ? sessionStorage.setItem(STORED, value) : sessionStorage.removeItem(STORED)),
};

/** Paths are relative, so that a proxy may serve all under a prefix. A refused key is announced as "locked". */
export async function call(path, query = {}, body = undefined) {
  const sent = key.get();
  let response;
  try {
    response = await fetch(`${path}?${new URLSearchParams(query)}`, {
      method: body ? "POST" : "GET",
      body: JSON.stringify(body),
      headers: sent ? { Authorization: `Bearer ${sent}` } : {},
      cache: "no-store",
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
  } catch {
    throw new Error("The server does not answer.");
  }
  const answer = await response.json().catch(() => ({ detail: `The server answered ${response.status}.` }));
  if ((response.status === 401 || (sent && response.status === 403)) && sent === key.get()) {
    dispatchEvent(new CustomEvent("locked", { detail: sent ? answer.detail : "" }));
  }
  if (response.status !== 200 || answer.detail) throw new Error(answer.detail);
  return answer;
}
