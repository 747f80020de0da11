// The viewer's page. It reads a broadcast's events, and shows them as a scrolling text or, with ?overlay, as two lines.

import { $, AutoScroll, element, partialNodes, setting, showState } from "./dom.js";
import { Overlay } from "./overlay.js";
import { speakerName } from "./subtitles.js";

const TYPE_SIZES_REM = [1, 1.25, 1.5, 2, 2.5, 3.25, 4.25, 5.5];
const KEPT_LINES = 1000;
const RETRY_MS = 2000;
const SILENT_SERVER_MS = 45000; // The server sends an event at least every 15 s.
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
  #scroll = new AutoScroll($("#scroller"), $("#latest"));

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
    $("#language").value = query.get("language") ?? "";
    $("#language").onchange = ({ target }) => location.replace(`?language=${target.value}`);
    // The browser releases the lock whenever the page is hidden.
    document.onvisibilitychange = () => navigator.wakeLock?.request("screen").catch(() => null);
    document.onvisibilitychange();
  }

  final(segment) {
    $("#lines").append(paragraph(segment, [segment.text]));
    if ($("#lines").childElementCount > KEPT_LINES) $("#lines").firstChild.remove();
    this.partial({ text: "" });
  }

  partial(segment) {
    $("#partial").replaceChildren(...(segment.text ? [paragraph(segment, partialNodes(segment))] : []));
    this.#scroll.update();
  }
}

function paragraph({ language, speaker }, content) {
  const name = speaker ? [element("b", {}, element("bdi", {}, speakerName(speaker)), ": ")] : [];
  return element("p", { dir: "auto", lang: language ?? "" }, ...name, ...content);
}

/** Connects by itself after any failure, since a browser gives up for good on an HTTP error such as a proxy's 502. */
function follow(display, lastId = "") {
  const url = `${location.pathname}/events?${new URLSearchParams({ after: lastId, language: query.get("language") ?? "" })}`;
  const source = new EventSource(url);
  let catchingUp = true; // The finals before the first status event are the recent past.
  let watchdog;

  function expectEvents() {
    clearTimeout(watchdog);
    watchdog = setTimeout(retry, SILENT_SERVER_MS);
  }

  function on(name, handle) {
    source.addEventListener(name, (event) => {
      expectEvents();
      handle(JSON.parse(event.data), event);
    });
  }

  function end() {
    source.close();
    clearTimeout(watchdog);
  }

  async function retry() {
    end();
    // EventSource does not tell the status of a refusal.
    const reply = catchingUp ? await fetch(url, { signal: AbortSignal.timeout(5000) }).catch(() => null) : null;
    reply?.body.cancel();
    const state = { 400: "untranslatable", 404: "unknown", 410: "revoked", 503: "full" }[reply?.status] ?? "lost";
    showState(...STATES[state]);
    if (state !== "revoked") setTimeout(follow, RETRY_MS * (0.5 + Math.random()), display, lastId);
  }

  on("final", (segment, event) => {
    lastId = event.lastEventId;
    display.final(segment, catchingUp);
  });
  on("partial", (segment) => display.partial(segment));
  on("status", ({ state }) => {
    catchingUp = false;
    showState(...STATES[state]);
    if (state !== "revoked") return;
    display.partial({ text: "" });
    end();
  });
  source.onerror = retry;
  expectEvents();
}

follow(query.has("overlay") ? new Overlay() : new Reader());
