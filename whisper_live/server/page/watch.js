// The viewer's page. It reads a broadcast's events, and shows them as a scrolling text or, with ?overlay, as two lines.

import { $, element, partialNodes, setting, showState } from "./dom.js";
import { Overlay } from "./overlay.js";
import { AutoScroll } from "./scroll.js";
import { speakerName } from "./subtitles.js";

const TYPE_SIZES_REM = [1, 1.25, 1.5, 2, 2.5, 3.25, 4.25, 5.5];
/** Beyond this number, a new line replaces the oldest. */
const KEPT_LINES = 1000;
/** The mean wait before reconnecting. */
const RETRY_MS = 2000;
/** How long to wait for the status of a request that was refused. */
const REFUSAL_WAIT_MS = 5000;
/** The server sends an event at least every 15 s, so after this long it counts as gone. */
const SILENT_SERVER_MS = 45000;
/** After an outage, the overlay catches up on speech up to this age. Older speech would no longer fit the picture. */
const PAST_AFTER_MS = 60000;
const query = new URLSearchParams(location.search);
const STATES = {
  live: ["live", "Live"],
  waiting: ["idle", "Waiting for the speaker"],
  revoked: ["idle", "The speaker has stopped sharing"],
  unknown: ["idle", "This link is not active"],
  full: ["waiting", "Server is full, waiting"],
  untranslatable: ["idle", "This language is not offered"],
  lost: ["waiting", "Reconnecting"],
};

class Reader {
  #scroll = new AutoScroll($("#scroller"), $("#lines"), $("#latest"));

  constructor() {
    $("header").hidden = $("main").hidden = false;
    let size = Number(setting("localStorage", "type-size") || 2);
    const resize = (step) => {
      size = Math.max(0, Math.min(size + step, TYPE_SIZES_REM.length - 1));
      setting("localStorage", "type-size", size);
      $("#scroller").style.setProperty("--type-size", `${TYPE_SIZES_REM[size]}rem`);
    };
    resize(0);
    $("#smaller").onclick = () => resize(-1);
    $("#larger").onclick = () => resize(1);
    document.documentElement.dataset.theme = $("#contrast").value = setting("localStorage", "contrast");
    $("#contrast").onchange = ({ target }) => {
      document.documentElement.dataset.theme = target.value;
      setting("localStorage", "contrast", target.value);
    };
    // The browser releases the lock whenever the page is hidden.
    document.onvisibilitychange = () => navigator.wakeLock?.request("screen").catch(() => null);
    document.onvisibilitychange();
  }

  /** A final that is already shown is replaced, since after a change of language it comes again under its id. */
  final(segment, { id }) {
    const lines = [...$("#lines").children];
    const [line, next] = [paragraph(segment, [segment.text]), id && lines.find(({ dataset }) => dataset.id >= id)];
    line.dataset.id = id;
    if (!next) $("#lines").append(line);
    else if (Number(next.dataset.id) === id) next.replaceWith(line);
    else next.before(line);
    if (lines.length >= KEPT_LINES) lines[0].remove();
    this.partials();
  }

  /** Removes the text from before the event with this id. */
  clear(id) {
    for (const line of [...$("#lines").children]) if (line.dataset.id <= id) line.remove();
    this.partials();
  }

  /** Shows the open segment of each channel, in place of the earlier ones. */
  partials(...segments) {
    $("#partial").replaceChildren(...segments.filter(({ text }) => text).map((one) => paragraph(one, partialNodes(one))));
    this.#scroll.update();
  }
}

function paragraph({ language, speaker }, content) {
  const name = speaker ? [element("b", {}, element("bdi", {}, speakerName(speaker)), ": ")] : [];
  return element("p", { dir: "auto", lang: language ?? "" }, ...name, ...content);
}

/**
 * Gives a broadcast's events to `display`, from the event id `after` on, or from "now". It connects by itself after any
 * failure, since a browser gives up for good on an HTTP error such as a proxy's 502. Returns a function that stops it.
 */
function follow(display, after) {
  let source, timer;
  /** The server's clock less the page's. An event's id is the server's time, so this tells the age of a final. */
  let clockOffsetMs = -Infinity;

  function stop() {
    source?.close();
    source = null;
    clearTimeout(timer);
  }

  function connect() {
    const url = `${location.pathname}/events?${new URLSearchParams({ after, language: query.get("language") ?? "" })}`;
    let accepted = false;

    async function retry() {
      const failed = source;
      source.close();
      clearTimeout(timer);
      // EventSource does not tell the status of a refusal.
      const reply = accepted ? null : await fetch(url, { signal: AbortSignal.timeout(REFUSAL_WAIT_MS) }).catch(() => null);
      reply?.body.cancel();
      if (source !== failed) return;
      const state = { 400: "untranslatable", 404: "unknown", 410: "revoked", 503: "full" }[reply?.status] ?? "lost";
      if (state === "unknown" && after === "now") after = ""; // Whatever the link gets from now on is new.
      timer = setTimeout(connect, RETRY_MS * (0.5 + Math.random()));
      showStatus(state);
    }

    function expectEvents() {
      clearTimeout(timer);
      timer = setTimeout(retry, SILENT_SERVER_MS);
    }

    function on(name, handle) {
      source.addEventListener(name, ({ data, lastEventId }) => {
        accepted = true;
        expectEvents();
        if (lastEventId) {
          after = lastEventId;
          clockOffsetMs = Math.max(clockOffsetMs, lastEventId - Date.now());
        }
        handle(JSON.parse(data), Number(lastEventId));
      });
    }

    source = new EventSource(url);
    on("final", (segment, id) => display.final(segment, { id, isPast: Date.now() + clockOffsetMs - id > PAST_AFTER_MS }));
    on("partial", (segment) => display.partials(...(segment.other_channels ?? []), segment));
    on("clear", (_, id) => display.clear(id));
    on("status", ({ state }) => showStatus(state));
    source.onerror = retry;
    expectEvents();
  }

  function showStatus(state) {
    showState(...STATES[state]);
    if (state !== "revoked") return;
    $("#language").disabled = true; // The server has deleted the text, so it cannot translate it.
    display.partials();
    stop();
  }

  connect();
  return stop;
}

const isOverlay = query.has("overlay");
const display = isOverlay ? new Overlay() : new Reader();
let stopFollowing = follow(display, isOverlay ? "now" : "");

// The page is not loaded again, because the server keeps less text than the viewer may have.
$("#language").value = query.get("language") ?? "";
$("#language").onchange = ({ target }) => {
  query.set("language", target.value);
  history.replaceState(null, "", `?${query}`);
  stopFollowing();
  stopFollowing = follow(display, "");
};
