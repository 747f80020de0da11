// The Share dialog: it starts a broadcast, shows its link and QR code, and revokes it.

import { END_MARKER, openSocket, whyUnreachable } from "./connection.js";
import { $, $$, setting } from "./dom.js";

/** The handshake's `broadcast`: the key of this tab's broadcast, true while one is being requested, or false. */
let broadcast = setting("sessionStorage", "broadcast-key") || false;
let linkId = setting("sessionStorage", "broadcast-id");

export const broadcastChoice = () => broadcast;

/** Takes the link from a Ready message. */
export function onReady({ watch_url: url, broadcast_key: key }) {
  if (url && broadcast) remember(key, url.split("/").at(-1));
}

/** Opens the dialog. A running live stream must reconnect to join the broadcast, which `reconnect` does. */
export async function share(apiKey, reconnect) {
  const isNew = !broadcast;
  broadcast ||= true;
  $("#sharing").showModal();
  if (reconnect) show();
  try {
    if (!reconnect) await register(apiKey);
    else if (isNew) reconnect();
  } catch (error) {
    if (broadcast === true) remember(false, "");
    $("#sharing").close();
    throw error;
  }
}

/** Gets the link by a session with no audio, so that the audience can join before the speaker starts. */
function register(apiKey) {
  return new Promise((resolve, reject) => {
    const socket = openSocket(apiKey);
    socket.onopen = () => [JSON.stringify({ broadcast }), END_MARKER].forEach((message) => socket.send(message));
    socket.onmessage = ({ data }) => {
      const message = JSON.parse(data);
      socket.onmessage = socket.onclose = null;
      if (message.watch_url) resolve(onReady(message));
      else reject(new Error(message.reason ?? message.message));
    };
    socket.onclose = () => whyUnreachable(apiKey).then(reject);
  });
}

export async function revoke() {
  $("#sharing").close();
  if (linkId) {
    const request = { method: "DELETE", headers: { Authorization: `Bearer ${broadcast}` } };
    const reply = await fetch(`watch/${linkId}`, request).catch(() => null);
    if (!reply?.ok) throw new Error("The link was not revoked, because the server cannot be reached. Try again.");
  }
  remember(false, "");
}

function remember(key, id) {
  [broadcast, linkId] = [key, id];
  setting("sessionStorage", "broadcast-key", key || "");
  setting("sessionStorage", "broadcast-id", id);
  show();
}

function show() {
  // The link is built from the page's own address, which is right behind a proxy too.
  const url = new URL(`watch/${linkId}`, location.href);
  // A speaker whose own computer is the server must use localhost to get the microphone, but the audience cannot.
  const isLocal = /^(localhost|127\.[\d.]+|\[::1\])$/.test(location.hostname);
  const host = $("#public-host").value.trim().replace(/^\w+:\/\//, "");
  if (isLocal && host) url.host = host;
  const link = linkId && url.href;
  $("#share").classList.toggle("active", Boolean(link));
  $("#share span").textContent = link ? "Sharing" : "Share";
  $("#link").value = link;
  $("#overlay-link").value = link && `${link}?overlay`;
  if (link && $("#sharing").open) $("#qr").src = `watch/${linkId}/qr.svg?url=${encodeURIComponent(link)}`;
  $("#qr").hidden = !link;
  $("#local-link").hidden = !isLocal;
}

export function setUpSharing() {
  $("#public-host").value = setting("localStorage", "public-host");
  $("#public-host").oninput = ({ target }) => {
    setting("localStorage", "public-host", target.value);
    show();
  };
  show();
  for (const field of $$("#sharing input[readonly]")) field.onfocus = () => field.select();
  $("#copy-link").hidden = !navigator.clipboard;
  $("#copy-link").onclick = async ({ target }) => {
    await navigator.clipboard.writeText($("#link").value);
    target.textContent = "Copied";
  };
  $("#sharing").onclose = () => ($("#copy-link").textContent = "Copy link");
}
