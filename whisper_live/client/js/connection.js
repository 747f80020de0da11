// Sends one live stream to the server, and resumes it on a new WebSocket whenever the current one is lost.
// Neither this module nor those that it imports may use the DOM, so that they run in a worker or outside a browser too.

import { ReplayBuffer } from "./replay-buffer.js";

export const END_MARKER = "END_OF_AUDIO";
const CLOSE = { done: 1000, clientFault: 1008, tooLarge: 1009, serverFault: 1011, tryLater: 1013 };
/** The wait before reconnecting doubles from this. */
const FIRST_RETRY_MS = 250;
/** The longest wait before reconnecting. */
const LONGEST_RETRY_MS = 4000;
/** Audio that makes the server fail this often in a row is not sent again. */
const MAX_SERVER_FAULTS = 3;
/** The lag is the median of this many updates. */
const LAG_SAMPLES = 7;
/** While audio flows, the server sends something about once a second. A longer silence is reported. */
const WARN_AFTER_SILENT_SECONDS = 5;
/** A browser can take minutes to notice that a server is gone, so the socket is given up after this long a silence. */
const RECONNECT_AFTER_SILENT_SECONDS = 30;
/** The same for a recording, which waits behind the server's live streams. */
const RECONNECT_RECORDING_AFTER_SILENT_SECONDS = 120;
/** A connection that begins with more audio than this is catching up, until its text is within this of the audio. */
const BACKLOG_SECONDS = 3;
const UNREACHABLE = "The server cannot be reached.";

export class KeyError extends Error {
  constructor() {
    super("The API key is missing or wrong.");
  }
}

export class Connection {
  /** Resolves when all audio is final or discarded, and rejects when no more of it can be transcribed. */
  done;
  /** The audio that is not yet final. */
  buffer;
  #url;
  #options;
  #on;
  #uid = randomId();
  #settle;
  #socket = null;
  #retryTimer;
  #watchdog;
  #silentSeconds = 0;
  /** The time in the audio that the server's latest text or progress has reached. */
  #heardSeconds = 0;
  #lags = [];
  #ready = false;
  #catchingUp = false;
  #everOpened = false;
  #audioEnded = false;
  #settled = false;
  #needsKey = false;
  #serverError = null;
  /** The key of a broadcast that was revoked. Another server would open its link again, so it is never sent. */
  #revokedKey = null;
  #broadcastKey = null;
  /** The last handshake that the server accepted. */
  #accepted = null;
  #retryMs = FIRST_RETRY_MS;
  #serverFaults = 0;

  /**
   * `url` is the server's HTTP address, with a last slash. The audio has `rate` samples a second and so many `channels`,
   * which are `separate` or mixed, and begins at `startSeconds`. `options()` returns the `apiKey` and the `handshake`
   * for each new socket. `on` may have:
   *
   * - `text(finals, partials)`: the new finals, and the partial of each channel that has one. Committed text never changes.
   * - `state(name, reason)`: "listening", "catching up", "finishing", "silent", "reconnecting", "full" or "needs key".
   * - `lag(seconds)`: how far the text is behind the audio, or null if that is unknown.
   * - `message(message)`: any message of the server, after the calls for its text.
   * - `ready(message)`, `warning(text)`, and `revoked()` when the broadcast's link is revoked.
   */
  constructor({ url, rate, channels = 1, separate = channels > 1, startSeconds = 0, speakerState = "", options, on }) {
    this.buffer = new ReplayBuffer({ rate, channels, separate, startSeconds, speakerState });
    this.#url = url;
    this.#options = options;
    this.#on = on;
    this.done = new Promise((resolve, reject) => {
      this.#settle = (error) => {
        this.#settled = true;
        this.#disconnect();
        if (error) reject(error);
        else resolve(undefined);
      };
    });
    this.#connect();
  }

  /** Takes an Int16Array of samples, interleaved if there are several channels. */
  send(block) {
    this.buffer.add(block);
    if (this.#ready) this.#socket.send(block);
  }

  end() {
    this.#audioEnded = true;
    if (this.#ready) this.#socket.send(END_MARKER);
  }

  /**
   * Connects again at once with the current options, and continues from the last final.
   * If the server refuses those options, the stream goes on with the earlier ones, after a warning.
   */
  reconnect() {
    if (!this.#settled) this.#connect();
  }

  discard() {
    this.#settle();
  }

  #connect(earlier = null) {
    this.#disconnect();
    const { apiKey = "", handshake: wanted } = this.#options();
    const handshake = earlier ? { ...earlier, broadcast: wanted.broadcast } : wanted;
    const socket = (this.#socket = openSocket(this.#url, apiKey));
    let opened = false;
    socket.onopen = () => {
      opened = this.#everOpened = true;
      const broadcast = handshake.broadcast !== this.#revokedKey && handshake.broadcast;
      if (broadcast !== this.#broadcastKey) this.buffer.forgetBroadcast();
      const shown = broadcast ? { ...handshake.shown, ...this.buffer.shown } : undefined;
      socket.send(JSON.stringify({ uid: this.#uid, ...handshake, broadcast, shown, ...this.buffer.rewind() }));
    };
    socket.onmessage = ({ data }) => this.#receive(JSON.parse(data), handshake);
    const onClose = ({ code = 0, reason = "" }) => {
      if (code === CLOSE.clientFault && !this.#ready && this.#accepted && !earlier) {
        this.#on.warning?.(`The earlier options stay in use. ${this.#serverError ?? reason}`);
        return this.#connect(this.#accepted);
      }
      this.#closed(code, reason);
      if (!opened && this.#everOpened) this.#checkKey(apiKey);
    };
    socket.onclose = onClose;
    socket.onerror = () => opened || onClose({}); // In Node 22, a socket that cannot connect is never reported as closed.
    this.#serverError = null;
    this.#silentSeconds = 0;
    this.#watchdog = setInterval(() => this.#countSilence(), 1000);
  }

  /** Counts ticks and not elapsed time, so that a dialog that blocks the page is not taken for a silent server. */
  #countSilence() {
    if (this.#ready && !this.#audioEnded && !this.buffer.pendingSeconds) return; // The server owes no answer.
    const limit = this.#accepted?.live === false ? RECONNECT_RECORDING_AFTER_SILENT_SECONDS : RECONNECT_AFTER_SILENT_SECONDS;
    if (++this.#silentSeconds >= limit) return this.#closed();
    if (!this.#ready) return;
    // A server that works through a backlog answers once for each long window, so its silence is no fault.
    if (this.#catchingUp) return this.#on.lag?.(this.#behindSeconds);
    if (this.#silentSeconds < WARN_AFTER_SILENT_SECONDS) return;
    this.#lags = [];
    this.#on.state?.("silent");
    this.#on.lag?.(this.#silentSeconds);
  }

  get #behindSeconds() {
    return Math.max(0, this.buffer.endSeconds - this.#heardSeconds);
  }

  #disconnect() {
    clearTimeout(this.#retryTimer);
    clearInterval(this.#watchdog);
    if (this.#socket) {
      this.#socket.onopen = this.#socket.onmessage = this.#socket.onclose = this.#socket.onerror = null;
      this.#socket.close();
    }
    this.#socket = null;
    this.#ready = false;
    this.#lags = [];
  }

  #receive(message, handshake) {
    const wasSilent = this.#silentSeconds >= WARN_AFTER_SILENT_SECONDS;
    this.#silentSeconds = 0;
    if (message.message === "SERVER_READY") {
      [this.#ready, this.#needsKey, this.#broadcastKey] = [true, false, message.broadcast_key];
      this.#accepted = handshake;
      this.#heardSeconds = this.buffer.endSeconds - this.buffer.pendingSeconds;
      this.#catchingUp = this.#behindSeconds > BACKLOG_SECONDS;
      for (const block of this.buffer.blocks) this.#socket.send(block);
      if (this.#audioEnded) this.end();
      this.#on.ready?.(message);
    } else if (message.message === "DISCONNECT") {
      this.#serverError = "The server’s time limit for one session is reached.";
    } else if (message.status === "ERROR") {
      this.#serverError = message.message;
    } else if (message.status === "WARNING") {
      this.#on.warning?.(message.message);
    } else if (message.final_until) {
      this.#catchingUp ||= wasSilent;
      this.#read(message, handshake.task === "translate");
    }
    if (message.broadcast_revoked) {
      this.#revokedKey = this.#broadcastKey;
      this.#on.revoked?.();
    }
    this.#on.message?.(message);
    if (this.#ready) this.#on.state?.(this.#audioEnded ? "finishing" : this.#catchingUp ? "catching up" : "listening");
  }

  #read(message, translated) {
    const { finals, partials, advanced } = this.buffer.read(message, { translated });
    if (advanced) [this.#retryMs, this.#serverFaults] = [FIRST_RETRY_MS, 0];
    const newest = message.segments?.at(-1);
    this.#heardSeconds = Math.max(this.#heardSeconds, Number(message.final_until), Number(newest?.end ?? 0));
    this.#catchingUp &&= this.#behindSeconds > BACKLOG_SECONDS;
    if (newest && !newest.completed && !this.#catchingUp) this.#lags = [this.#behindSeconds, ...this.#lags].slice(0, LAG_SAMPLES);
    const median = this.#lags.toSorted((a, b) => a - b)[this.#lags.length >> 1];
    this.#on.lag?.(this.#catchingUp ? this.#behindSeconds : (median ?? null));
    this.#on.text?.(finals, partials);
  }

  #closed(code, reason) {
    this.#disconnect();
    this.#on.lag?.(null);
    const { apiKey, handshake } = this.#options();
    if (!this.#everOpened) return whyUnreachable(this.#url, apiKey).then(this.#settle);
    const owesNothing = this.buffer.pendingSeconds < 0.001 && !handshake.untranslated?.length && code !== CLOSE.clientFault;
    if (this.#audioEnded && (owesNothing || (code === CLOSE.done && !this.#serverError))) return this.#settle();
    const keepsFailing = code === CLOSE.serverFault && ++this.#serverFaults >= MAX_SERVER_FAULTS;
    if (keepsFailing || code === CLOSE.clientFault || code === CLOSE.tooLarge || (code === CLOSE.done && this.#serverError)) {
      return this.#settle(new Error(this.#serverError ?? reason));
    }
    if (!this.#needsKey) this.#on.state?.(code === CLOSE.tryLater ? "full" : "reconnecting", reason);
    this.#retryTimer = setTimeout(() => this.#connect(), this.#retryMs * (0.5 + Math.random() / 2));
    this.#retryMs = Math.min(this.#retryMs * 2, LONGEST_RETRY_MS);
  }

  /** A server may come back with another key. The audio is kept while the user finds it. */
  async #checkKey(apiKey) {
    const refusal = await refusalOf(this.#url, apiKey);
    if (!(refusal instanceof KeyError) || this.#ready || this.#settled || this.#needsKey) return;
    this.#needsKey = true;
    this.#on.state?.("needs key", refusal.message);
  }
}

/** Unlike `crypto.randomUUID`, this works on an insecure page too. */
export function randomId() {
  return crypto.getRandomValues(new Uint32Array(3)).join("-");
}

export function openSocket(serverUrl, apiKey) {
  if (!globalThis.WebSocket) throw new Error("There is no WebSocket here. Use Node 22 or later, or Node 20 with --experimental-websocket.");
  const url = new URL(serverUrl);
  url.protocol = url.protocol.replace("http", "ws");
  // A subprotocol stays out of proxies' logs, but cannot hold every character.
  const asSubprotocol = /^[\w!#$%&'*+.^`|~-]+$/.test(apiKey) && apiKey !== "bearer";
  if (apiKey && !asSubprotocol) url.searchParams.set("token", apiKey);
  return new WebSocket(url, asSubprotocol ? ["bearer", apiKey] : []);
}

/** Returns the error that a request with this key meets, or null. A browser does not say why a WebSocket failed. */
export async function refusalOf(serverUrl, apiKey = "") {
  if (!/^[ -~]*$/.test(apiKey)) return new KeyError();
  const headers = apiKey ? { Authorization: `Bearer ${apiKey}` } : {};
  const reply = await fetch(new URL("v1/models", serverUrl), { headers }).catch(() => null);
  if (reply?.status === 401) return new KeyError();
  const cause = reply?.status === 403 && (await reply.json().catch(() => null))?.error?.message;
  if (cause) return new Error(cause);
  return reply && reply.status < 500 ? null : new Error(UNREACHABLE);
}

export async function whyUnreachable(serverUrl, apiKey) {
  const refusal = await refusalOf(serverUrl, apiKey);
  // A page may not read another site's answer, but it can tell that there is one.
  const answers = () => fetch(new URL("health", serverUrl), { mode: "no-cors" }).then(({ type }) => type === "opaque", () => false);
  if (refusal?.message === UNREACHABLE && (await answers())) {
    return new Error("The server refuses this page. Check the API key, and that --allowed_origins has this site.");
  }
  return refusal ?? new Error("The server answers, but its WebSocket does not. A proxy must pass WebSockets on.");
}
