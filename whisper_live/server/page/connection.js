// One live stream, carried over as many connections as it takes.

const END_MARKER = "END_OF_AUDIO";
const DONE = 1000;
const CLIENT_FAULT = 1008;
const SERVER_FAULT = 1011;
const TRY_LATER = 1013;
const FIRST_WAIT_MS = 250;
const LONGEST_WAIT_MS = 4000;
const SILENT_SERVER_MS = 30000;
const MAX_SERVER_FAULTS = 3;

export class KeyError extends Error {
  constructor() {
    super("The API key is missing or wrong.");
  }
}

export class Connection {
  #buffer;
  #choices;
  #view;
  #socket = null;
  #timer;
  #settle;
  #ready = false;
  #reached = false;
  #ended = false;
  #complaint = null;
  #waitMs = FIRST_WAIT_MS;
  #faults = 0;

  /** `choices()` gives the language, translation and key. `done` settles when all is final, or nothing more can be. */
  constructor(buffer, choices, view) {
    this.#buffer = buffer;
    this.#choices = choices;
    this.#view = view;
    this.done = new Promise((resolve, reject) => {
      this.#settle = (error) => {
        this.#hangUp();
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
    this.#ended = true;
    if (this.#ready) this.#socket.send(END_MARKER);
  }

  /** Go on from the last final, with the choices as they are now. */
  restart() {
    if (!this.#socket) return; // The next connection takes them anyway.
    this.#buffer.forgetContext();
    this.#connect();
  }

  abandon() {
    this.#settle();
  }

  #connect() {
    this.#hangUp();
    const { language, translate, key } = this.#choices();
    const url = new URL(".", location.href);
    url.protocol = location.protocol.replace("http", "ws");
    // A subprotocol stays out of proxies' logs, but cannot hold every character.
    const asSubprotocol = /^[\w!#$%&'*+.^`|~-]+$/.test(key) && key !== "bearer";
    if (key && !asSubprotocol) url.searchParams.set("token", key);
    const socket = (this.#socket = new WebSocket(url, asSubprotocol ? ["bearer", key] : []));
    const wishes = { language, task: translate ? "translate" : "transcribe", word_timestamps: !translate };
    this.#complaint = null;
    socket.onopen = () => {
      this.#reached = true;
      socket.send(JSON.stringify({ ...wishes, ...this.#buffer.handshake() }));
    };
    socket.onmessage = ({ data }) => this.#read(JSON.parse(data));
    socket.onclose = ({ code, reason }) => this.#closed(code, reason);
    this.#expectAnswer();
  }

  /** While audio flows, the server says something every second or so. A browser can take minutes to see it gone. */
  #expectAnswer() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#closed(), SILENT_SERVER_MS);
  }

  #hangUp() {
    clearTimeout(this.#timer);
    if (this.#socket) {
      this.#socket.onopen = this.#socket.onmessage = this.#socket.onclose = null;
      this.#socket.close();
    }
    this.#socket = null;
    this.#ready = false;
  }

  #read(message) {
    this.#expectAnswer();
    if (message.message === "SERVER_READY") {
      this.#ready = true;
      for (const block of this.#buffer.blocks) this.#socket.send(block);
      if (this.#ended) this.end();
      this.#view.fact("model", message.model);
      this.#view.state(...(this.#ended ? ["working", "Finishing"] : ["live", "Listening"]));
    } else if (message.message === "DISCONNECT") {
      this.#complaint = "The server’s time limit for one session is reached.";
    } else if (message.status === "ERROR") {
      this.#complaint = message.message;
    } else if (message.status === "WARNING") {
      this.#view.notice(message.message);
    } else if (message.final_until) {
      const { finals, partial, advanced } = this.#buffer.read(message);
      if (advanced) [this.#waitMs, this.#faults] = [FIRST_WAIT_MS, 0];
      if (partial && message.segments) this.#view.lag(this.#buffer.heardSeconds - partial.end);
      this.#view.text(finals, partial);
    }
  }

  #closed(code, reason) {
    const complete = this.#ended && (this.#buffer.backlogSeconds < 0.001 || (code === DONE && !this.#complaint));
    this.#hangUp();
    if (complete) return this.#settle();
    if (!this.#reached) return whyUnreachable(this.#choices().key).then(this.#settle);
    // Audio that fails the server each time must not be sent for ever.
    const hopeless = code === SERVER_FAULT && ++this.#faults >= MAX_SERVER_FAULTS;
    if (hopeless || code === CLIENT_FAULT || (code === DONE && this.#complaint)) {
      return this.#settle(new Error(this.#complaint ?? reason));
    }
    this.#view.state("waiting", code === TRY_LATER ? "Server is full, waiting" : "Reconnecting");
    this.#timer = setTimeout(() => this.#connect(), this.#waitMs * (0.5 + Math.random() / 2));
    this.#waitMs = Math.min(this.#waitMs * 2, LONGEST_WAIT_MS);
  }
}

/** A browser does not say why a WebSocket was refused, but it does for a request. */
export async function refusalOf(key) {
  if (!/^[ -~]*$/.test(key)) return new KeyError();
  const reply = await fetch("v1/models", { headers: key ? { Authorization: `Bearer ${key}` } : {} }).catch(() => null);
  if (reply?.status === 401) return new KeyError();
  return reply && reply.status < 500 ? null : new Error("The server cannot be reached.");
}

async function whyUnreachable(key) {
  return (await refusalOf(key)) ?? new Error("The server answers, but its WebSocket does not. A proxy must pass WebSockets on.");
}
