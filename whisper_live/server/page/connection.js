// Sends one live stream to the server, and resumes it on a new WebSocket whenever the current one is lost.

import { showState } from "./dom.js";
import { askForKey, clearNotices, showFact, showLag, showNotice } from "./view.js";

export const END_MARKER = "END_OF_AUDIO";
const CLOSE = { done: 1000, clientFault: 1008, serverFault: 1011, tryLater: 1013 };
const FIRST_RETRY_MS = 250;
const LONGEST_RETRY_MS = 4000;
const MAX_SERVER_FAULTS = 3;
const LAG_SAMPLES = 7;
// While audio flows, the server sends something about once a second. A browser can take minutes to notice it gone.
const WARN_AFTER_SILENT_SECONDS = 5;
const RECONNECT_AFTER_SILENT_SECONDS = 30;

export class KeyError extends Error {
  constructor() {
    super("The API key is missing or wrong. Type it, and press Enter.");
  }
}

export class Connection {
  #buffer;
  #choices;
  #onText;
  #onReady;
  #settle;
  #socket = null;
  #retryTimer;
  #watchdog;
  #silentSeconds = 0;
  #lags = [];
  #ready = false;
  #everOpened = false;
  #audioEnded = false;
  #settled = false;
  #needsKey = false;
  #serverError = null;
  #retryMs = FIRST_RETRY_MS;
  #serverFaults = 0;

  /**
   * `choices()` returns the user's current options. `onText(finals, partial)` gets the text, and `onReady` each Ready.
   * `done` resolves when all audio is final or discarded, and rejects when no more of it can be transcribed.
   */
  constructor(buffer, choices, onText, onReady) {
    this.#buffer = buffer;
    this.#choices = choices;
    this.#onText = onText;
    this.#onReady = onReady;
    this.done = new Promise((resolve, reject) => {
      this.#settle = (error) => {
        this.#settled = true;
        this.#disconnect();
        if (error) reject(error);
        else resolve();
      };
    });
    this.#connect();
  }

  send(block) {
    this.#buffer.add(block);
    if (this.#ready) this.#socket.send(block);
  }

  end() {
    this.#audioEnded = true;
    if (this.#ready) this.#socket.send(END_MARKER);
  }

  /** Connects again at once with the current choices, and continues from the last final. */
  reconnect() {
    if (!this.#settled) this.#connect();
  }

  discard() {
    this.#settle();
  }

  #connect() {
    this.#disconnect();
    const { language, translate, speakers, hotwords, broadcast, key } = this.#choices();
    const handshake = {
      language,
      language_per_turn: !language,
      task: translate ? "translate" : "transcribe",
      word_timestamps: !translate,
      speakers,
      hotwords,
      broadcast,
    };
    const socket = (this.#socket = openSocket(key));
    let opened = false;
    socket.onopen = () => {
      opened = this.#everOpened = true;
      socket.send(JSON.stringify({ ...handshake, ...this.#buffer.handshake() }));
    };
    socket.onmessage = ({ data }) => this.#receive(JSON.parse(data), translate);
    socket.onclose = ({ code, reason }) => {
      this.#closed(code, reason);
      if (!opened && this.#everOpened) this.#checkKey(key);
    };
    this.#serverError = null;
    this.#silentSeconds = 0;
    this.#watchdog = setInterval(() => this.#countSilence(), 1000);
  }

  /** Counts ticks and not elapsed time, so that a dialog that blocks the page is not taken for a silent server. */
  #countSilence() {
    if (this.#ready && !this.#audioEnded && !this.#buffer.pendingSeconds) return; // The server owes no answer.
    if (++this.#silentSeconds >= RECONNECT_AFTER_SILENT_SECONDS) return this.#closed();
    if (this.#silentSeconds < WARN_AFTER_SILENT_SECONDS || !this.#ready) return;
    showState("waiting", "Server is not answering");
    showLag(this.#silentSeconds);
  }

  #disconnect() {
    clearTimeout(this.#retryTimer);
    clearInterval(this.#watchdog);
    if (this.#socket) {
      this.#socket.onopen = this.#socket.onmessage = this.#socket.onclose = null;
      this.#socket.close();
    }
    this.#socket = null;
    this.#ready = false;
  }

  #receive(message, translated) {
    this.#silentSeconds = 0;
    if (message.message === "SERVER_READY") {
      if (this.#needsKey) clearNotices();
      [this.#ready, this.#needsKey] = [true, false];
      for (const block of this.#buffer.blocks) this.#socket.send(block);
      if (this.#audioEnded) this.end();
      showFact("model", message.model);
      this.#onReady(message);
    } else if (message.message === "DISCONNECT") {
      this.#serverError = "The server’s time limit for one session is reached.";
    } else if (message.status === "ERROR") {
      this.#serverError = message.message;
    } else if (message.status === "WARNING") {
      showNotice(message.message);
    } else if (message.final_until) {
      const { finals, partial, advanced } = this.#buffer.read(message, { translated });
      if (advanced) [this.#retryMs, this.#serverFaults] = [FIRST_RETRY_MS, 0];
      if (partial && message.segments) this.#lags = [this.#buffer.endSeconds - partial.end, ...this.#lags].slice(0, LAG_SAMPLES);
      if (this.#lags.length) showLag(Math.max(0, this.#lags.toSorted((a, b) => a - b)[this.#lags.length >> 1]));
      else showFact("lag", "");
      this.#onText(finals, partial);
    }
    if (this.#ready) showState(...(this.#audioEnded ? ["working", "Finishing"] : ["live", "Listening"]));
  }

  #closed(code, reason) {
    this.#disconnect();
    showFact("lag", "");
    const allFinal = this.#buffer.pendingSeconds < 0.001 || (code === CLOSE.done && !this.#serverError);
    if (this.#audioEnded && allFinal) return this.#settle();
    if (!this.#everOpened) return whyUnreachable(this.#choices().key).then(this.#settle);
    // Audio that makes the server fail each time must not be sent for ever.
    const keepsFailing = code === CLOSE.serverFault && ++this.#serverFaults >= MAX_SERVER_FAULTS;
    if (keepsFailing || code === CLOSE.clientFault || (code === CLOSE.done && this.#serverError)) {
      return this.#settle(new Error(this.#serverError ?? reason));
    }
    if (!this.#needsKey) showState("waiting", code === CLOSE.tryLater ? "Server is full, waiting" : "Reconnecting");
    this.#retryTimer = setTimeout(() => this.#connect(), this.#retryMs * (0.5 + Math.random() / 2));
    this.#retryMs = Math.min(this.#retryMs * 2, LONGEST_RETRY_MS);
  }

  /** A server may come back with another key. The audio is kept while the user types it. */
  async #checkKey(key) {
    const refusal = await refusalOf(key);
    if (!(refusal instanceof KeyError) || this.#ready || this.#settled || this.#needsKey) return;
    this.#needsKey = true;
    showState("waiting", "Waiting for the API key");
    askForKey(`${refusal.message} The audio is kept until then.`);
  }
}

export function openSocket(key) {
  const url = new URL(".", location.href);
  url.protocol = location.protocol.replace("http", "ws");
  // A subprotocol stays out of proxies' logs, but cannot hold every character.
  const asSubprotocol = /^[\w!#$%&'*+.^`|~-]+$/.test(key) && key !== "bearer";
  if (key && !asSubprotocol) url.searchParams.set("token", key);
  return new WebSocket(url, asSubprotocol ? ["bearer", key] : []);
}

/** Returns the error that a request with this key meets, or null. A browser does not say why a WebSocket failed. */
export async function refusalOf(key) {
  if (!/^[ -~]*$/.test(key)) return new KeyError();
  const reply = await fetch("v1/models", { headers: key ? { Authorization: `Bearer ${key}` } : {} }).catch(() => null);
  if (reply?.status === 401) return new KeyError();
  return reply && reply.status < 500 ? null : new Error("The server cannot be reached.");
}

export async function whyUnreachable(key) {
  return (await refusalOf(key)) ?? new Error("The server answers, but its WebSocket does not. A proxy must pass WebSockets on.");
}
