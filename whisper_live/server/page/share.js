// Sharing: the dialog that starts a broadcast and shows its link, and the offer to revoke a link from a closed tab.

import { END_MARKER, openSocket, randomId, whyUnreachable } from "../client.js";
import { $, $$, SERVER_URL, setting } from "./dom.js";
import * as links from "./links.js";
import { showNotice } from "./view.js";

/** This tab's link, or null. A new tab has none, so that it never speaks to an earlier audience unasked. */
let link = null;
let releaseLink = null;
let awaitingLink = false;
let showsFile = false;

/** Returns the handshake's `broadcast`. */
export const broadcastChoice = () => link?.key ?? awaitingLink;

/** Takes the link from a Ready message. */
export function onReady({ watch_url: url, broadcast_key: key }) {
  if (url && awaitingLink) use({ key, id: url.split("/").at(-1) });
}

export function onRevoked() {
  if (link) links.forget(link);
  use(null);
}

/** Says whether the page has a file in hand, whose text is not broadcast. */
export function showSource(isFile) {
  showsFile = isFile;
  show();
}

/** Opens the dialog. A running live stream must reconnect to join the broadcast, which `reconnect` does. */
export async function share(apiKey, reconnect) {
  const isNew = !broadcastChoice();
  awaitingLink = !link;
  $("#sharing").showModal();
  show();
  try {
    if (!reconnect) await register(apiKey);
    else if (isNew) reconnect();
  } catch (error) {
    awaitingLink = false;
    $("#sharing").close();
    throw error;
  }
}

/** Gets the link by a session with no audio, so that the audience can join before the speaker starts. */
function register(apiKey) {
  return new Promise((resolve, reject) => {
    const socket = openSocket(SERVER_URL, apiKey);
    const handshake = JSON.stringify({ uid: randomId(), broadcast: broadcastChoice(), shown: {} });
    socket.onopen = () => [handshake, END_MARKER].forEach((message) => socket.send(message));
    socket.onmessage = ({ data }) => {
      const message = JSON.parse(data);
      socket.onclose = null;
      if (message.watch_url) resolve(onReady(message));
      else if (message.broadcast_revoked) replaceRevoked(apiKey);
      else reject(new Error(message.reason ?? message.message));
    };
    socket.onclose = () => whyUnreachable(SERVER_URL, apiKey).then(reject);
  });
}

/** The link was revoked from elsewhere while the page was idle. */
function replaceRevoked(apiKey) {
  onRevoked();
  if ($("#sharing").open) share(apiKey).catch((error) => showNotice(error.message));
}

/** Revokes this tab's link, and those of closed tabs. */
export async function stopSharing() {
  $("#sharing").close();
  if (link) await links.revoke(link);
  use(null);
  await revokeLeftBehind();
}

export async function revokeLeftBehind() {
  await Promise.all((await leftBehind()).map(links.revoke)).finally(showLeftBehind);
}

/** Makes the newest link of a closed tab this tab's. */
export async function continueLeftBehind() {
  use((await leftBehind()).at(-1) ?? null);
}

/** Deletes the text of this tab's link and of those of closed tabs. The links stay valid. */
export async function clearSharedText() {
  const cleared = await Promise.all([...(link ? [link] : []), ...(await leftBehind())].map(links.clearText));
  if (!cleared.every(Boolean)) showNotice("The server cannot be reached. The shared link’s text is deleted as soon as it can.");
}

function use(next) {
  releaseLink?.();
  [link, releaseLink, awaitingLink] = [next, next && links.hold(next), false];
  setting("sessionStorage", "broadcast-key", link?.key ?? "");
  setting("sessionStorage", "broadcast-id", link?.id ?? "");
  if (link) links.store(link);
  show();
  showLeftBehind();
}

async function leftBehind() {
  return (await links.leftBehind()).filter(({ id }) => id !== link?.id);
}

async function showLeftBehind() {
  const { length } = await leftBehind();
  $("#left-behind").hidden = !length;
  $("#left-behind p").textContent =
    length > 1 ? `${length} links that were shared from closed tabs still work.` : "A link that was shared from a closed tab still works.";
  $("#continue-link").hidden = Boolean(link);
}

/** Returns the server's address for the audience, or null if what the user typed is no address. */
function publicUrl(typed) {
  // A whole URL is taken as it is. A host alone is this same server, so it keeps the scheme, and the port if it has none.
  if (/^\w+:\/\//.test(typed)) return /^https?:/i.test(typed) ? URL.parse(typed.replace(/\/*$/, "/")) : null;
  const url = URL.parse(`${SERVER_URL.protocol}//${typed.replace(/\/*$/, "/")}`);
  if (url && !/:\d+(\/|$)/.test(typed)) url.port = SERVER_URL.port;
  if (url?.pathname === "/") url.pathname = SERVER_URL.pathname;
  return url;
}

function show() {
  // A speaker whose own computer is the server must use localhost to get the microphone, but the audience cannot.
  // Otherwise the link is built from the page's own address, which is right behind a proxy too.
  const isLocal = /^(localhost|127\.[\d.]+|\[::1\])$/.test(location.hostname);
  const typed = isLocal ? $("#public-host").value.trim() : "";
  const base = typed ? publicUrl(typed) : SERVER_URL;
  const href = link && base ? new URL(`watch/${link.id}`, base).href : "";
  const isShared = Boolean(link) && !showsFile;
  $("#share").classList.toggle("active", isShared);
  $("#share span").textContent = isShared ? "Sharing" : link ? "File not shared" : "Share";
  $("#file-not-shared").hidden = !showsFile;
  $("#link").value = href;
  $("#link").placeholder = base ? "Waiting for the server…" : "The address above is not valid";
  $("#overlay-link").value = href && `${href}?overlay`;
  if (href && $("#sharing").open) $("#qr").src = `watch/${link.id}/qr.svg?url=${encodeURIComponent(href)}`;
  $("#qr").hidden = !href;
  $("#local-link").hidden = !isLocal;
}

export async function setUpSharing() {
  $("#public-host").value = setting("localStorage", "public-host");
  $("#public-host").oninput = ({ target }) => {
    setting("localStorage", "public-host", target.value);
    show();
  };
  for (const field of $$("#sharing input[readonly]")) field.onfocus = () => field.select();
  $("#copy-link").hidden = !navigator.clipboard;
  $("#copy-link").onclick = async ({ target }) => {
    await navigator.clipboard.writeText($("#link").value);
    target.textContent = "Copied";
  };
  $("#sharing").onclose = () => ($("#copy-link").textContent = "Copy link");

  links.finishClearing();
  const [key, id] = ["broadcast-key", "broadcast-id"].map((name) => setting("sessionStorage", name));
  use(key ? { key, id } : null);
  addEventListener("focus", showLeftBehind); // Another tab may have been closed, or have revoked a link.
  await Promise.all((await leftBehind()).map(links.forgetIfEnded));
  await showLeftBehind();
}
