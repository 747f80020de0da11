// The broadcast links that this browser has made. They are stored, so that a link can be revoked after its tab is closed.

import { setting } from "./dom.js";

/** How long to wait before asking again for a link's text to be deleted. */
const RETRY_MS = 3000;

/** Returns every link, oldest first, as its `id`, its `key`, and `mustClear` while its text is yet to be deleted. */
function stored() {
  return JSON.parse(setting("localStorage", "links") || "[]");
}

export function store(link) {
  setting("localStorage", "links", JSON.stringify([...stored().filter(({ id }) => id !== link.id), link]));
}

export function forget(link) {
  setting("localStorage", "links", JSON.stringify(stored().filter(({ id }) => id !== link.id)));
}

/** Marks a link as used by this tab, until it is closed or the returned function is called. Only a secure page can. */
export function hold({ id }) {
  const { promise, resolve } = Promise.withResolvers();
  navigator.locks?.request(lockName(id), { mode: "shared" }, () => promise).catch(() => {});
  return resolve;
}

/** Returns the links that no open tab uses. */
export async function leftBehind() {
  const { held = [] } = (await navigator.locks?.query().catch(() => null)) ?? {};
  return stored().filter(({ id }) => !held.some(({ name }) => name === lockName(id)));
}

/** Forgets a link that the server has forgotten too, or that was revoked. Nobody can read it. */
export async function forgetIfEnded(link) {
  const reply = await fetch(`watch/${link.id}/events?after=now`).catch(() => null);
  reply?.body.cancel();
  if ([404, 410].includes(reply?.status)) forget(link);
}

export async function revoke(link) {
  if (!(await deleted(link, ""))) throw new Error("The link was not revoked, because the server cannot be reached. Try again.");
  forget(link);
}

/** Deletes a link's text, and returns whether that worked at once. If not, it is tried again, also at the next visit. */
export async function clearText(link) {
  const mark = (mustClear) => stored().some(({ id }) => id === link.id) && store({ ...link, mustClear });
  mark(true);
  const done = await deleted(link, "/text");
  if (done) mark(false);
  else setTimeout(clearText, RETRY_MS, link);
  return done;
}

export function finishClearing() {
  for (const link of stored()) if (link.mustClear) clearText(link);
}

async function deleted({ id, key }, part) {
  const request = { method: "DELETE", headers: { Authorization: `Bearer ${key}` }, keepalive: true };
  return (await fetch(`watch/${id}${part}`, request).catch(() => null))?.ok;
}

function lockName(id) {
  return `whisper-live.link.${id}`;
}
