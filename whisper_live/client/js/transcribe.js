// The public face of a Connection: audio goes in, and events come out. index.d.ts describes them.

/** @import { TranscriptEvent } from "./index.js" */
import { blocksOf, Queue } from "./audio.js";
import { Connection } from "./connection.js";
import { committedText } from "./splice.js";

/** The keys of the handshake that the client sets itself, or that do not apply to its raw samples. */
const OWN_KEYS = [
  ...["audio_format", "audio_track", "progress", "send_last_n_segments", "time_offset", "channel_offsets", "context"],
  ...["untranslated", "speaker_state", "shown", "enable_translation", "target_language", "enable_diarization"],
];
/** The source is not read while more audio than this waits for its text, so that a long file needs little memory. */
const MAX_AHEAD_SECONDS = 300;
/** How often to look whether the source may be read again. */
const POLL_MS = 100;
/** No more finals than this are sent again for their translations, so that they fit in a handshake. */
const MAX_UNTRANSLATED = 3000;

/** @type {typeof import("./index.js").transcribe} */
export async function* transcribe(url, audio, options = {}) {
  const { apiKey, signal, retrySeconds = 300, sample_rate: rate = audio.sampleRate ?? 16000, channels = 1, ...handshake } = options;
  /** @type {Queue<TranscriptEvent>} */
  const events = new Queue();
  const translations = new Translations(handshake.translate_to);
  const abort = () => events.end(signal.reason);
  let connection, giveUpTimer, state, sourceError;
  let isOver = false;
  /** The last partial that was yielded for each channel. */
  const shown = new Map();

  function onReady({ model, runtime, redact, watch_url, broadcast_key: broadcastKey }) {
    if (!runtime) return events.end(new Error("This is a WhisperLive server, which needs WhisperLive’s client."));
    if (handshake.redact?.length && !redact) return events.end(new Error("This server is too old to redact."));
    clearTimeout(giveUpTimer);
    giveUpTimer = null;
    handshake.broadcast = broadcastKey ?? handshake.broadcast;
    // The server cannot know a proxy's scheme or path prefix, so only the link's last part is taken from it.
    const watchUrl = watch_url && new URL(`watch/${watch_url.split("/").at(-1)}`, httpUrl(url)).href;
    events.push({ type: "ready", model, ...(watchUrl && { watchUrl, broadcastKey }) });
  }

  function onText(finals, partials) {
    for (const final of finals) {
      shown.delete(final.channel);
      translations.expect(final);
      events.push({ type: "final", ...publicFields(final), ...(final.words && { words: final.words }) });
    }
    const withdrawn = [...shown.values()].filter((old) => !partials.some(({ channel }) => channel === old.channel));
    for (const partial of [...withdrawn.map((old) => ({ ...old, text: "" })), ...partials]) {
      const [old, committed] = [shown.get(partial.channel), committedText(partial)];
      if (partial.text === (old?.text ?? "") && committed === (old?.committed ?? "")) continue;
      shown.set(partial.channel, { ...partial, committed });
      events.push({ type: "partial", ...publicFields(partial), committed });
    }
  }

  function onMessage({ language, language_prob: probability, translated_segments = [], end_of_turn, channel }) {
    const where = channel === undefined ? {} : { channel };
    if (language) events.push({ type: "language", language, probability, ...where });
    if (end_of_turn) events.push({ type: "end_of_turn", ...where });
    for (const { target_language, start, end, ...rest } of translated_segments) {
      const segment = { ...publicFields({ ...rest, start: Number(start), end: Number(end) }), language: target_language };
      if (translations.take(segment)) events.push({ type: "translation", ...segment });
    }
  }

  function onState(name, reason) {
    if (name !== state) events.push({ type: "state", state: (state = name), ...(reason && { reason }) });
    if (!["reconnecting", "full", "needs key"].includes(name) || retrySeconds === Infinity) return;
    const cause = name === "reconnecting" ? "The connection was lost" : reason || "The server is full";
    giveUpTimer ??= setTimeout(() => events.end(new Error(`${cause} (gave up after ${retrySeconds} s).`)), 1000 * retrySeconds);
  }

  async function send() {
    // A recording's speakers are found at its end, so no text comes before all of it is sent.
    const waitsForEnd = handshake.live === false && (handshake.speakers || handshake.known_speakers?.length);
    for await (const block of blocksOf(audio, rate, channels)) {
      while (!isOver && !waitsForEnd && connection.buffer.pendingSeconds > MAX_AHEAD_SECONDS) {
        await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      }
      if (isOver) return;
      connection.send(block);
    }
  }

  try {
    signal?.throwIfAborted();
    const ownKey = OWN_KEYS.find((key) => key in handshake);
    if (ownKey) throw new TypeError(`${ownKey} is no option of this client. index.d.ts lists those that are.`);
    if (![rate, channels].every((count) => Number.isInteger(count) && count > 0)) {
      throw new TypeError("sample_rate and channels must be whole numbers above 0.");
    }
    connection = new Connection({
      url: httpUrl(url),
      rate,
      channels,
      separate: Boolean(handshake.separate_channels),
      options: () => ({ apiKey, handshake: { ...handshake, untranslated: translations.waiting } }),
      on: { ready: onReady, text: onText, message: onMessage, state: onState, warning: (message) => events.push({ type: "warning", message }) },
    });
    signal?.addEventListener("abort", abort);
    // If the source fails, the text of what it gave is completed first.
    send().catch((error) => (sourceError = error)).then(() => connection.end());
    connection.done.then(() => events.end(sourceError), (error) => events.end(error));
    yield* events.read();
  } finally {
    isOver = true;
    clearTimeout(giveUpTimer);
    signal?.removeEventListener("abort", abort);
    connection?.discard();
    audio.stop?.();
  }
}

/** Follows which finals lack their translations, so that a new connection is asked for those and repeats no others. */
class Translations {
  #targets;
  /** The finals that lack a translation into one of the languages. */
  #finals = [];
  /** For each language, the end of each channel's last translation. */
  #until = new Map();

  constructor(targets = []) {
    this.#targets = [targets].flat().flatMap((some) => some.split(","));
  }

  /** Each final with a language that it has yet to come in, as the handshake's `untranslated` has them. */
  get waiting() {
    const wanted = (final) => this.#lacking(final).map((target_language) => ({ ...final, target_language }));
    return this.#finals.flatMap(wanted).slice(-MAX_UNTRANSLATED);
  }

  expect(final) {
    this.#finals = [...this.#finals, publicFields(final)].filter((each) => this.#lacking(each).length).slice(-MAX_UNTRANSLATED);
  }

  /** Returns whether a translation is new, since messages repeat earlier ones. */
  take(translation) {
    const { language, channel = 0, end } = translation;
    if (this.#has(translation, language)) return false;
    this.#until.set(language, { ...this.#until.get(language), [channel]: end });
    return true;
  }

  #lacking(final) {
    // The server spells "German" as "de", so its spellings are used once each language has come.
    const languages = this.#until.size < this.#targets.length ? this.#targets : [...this.#until.keys()];
    return languages.filter((language) => !this.#has(final, language));
  }

  /** Translations come in order, so the server has given up on any earlier final that still lacks one. */
  #has({ start, end, channel = 0 }, language) {
    return (start + end) / 2 <= this.#until.get(language)?.[channel];
  }
}

/** @returns {import("./index.js").Segment} */
function publicFields(segment) {
  const { text, start, end } = segment;
  const optional = ["language", "channel", "speaker"].filter((key) => segment[key] != null).map((key) => [key, segment[key]]);
  return { text, start, end, ...Object.fromEntries(optional) };
}

/** Returns a server's address in the form that a Connection takes. */
function httpUrl(given) {
  if (!/^(http|ws)s?:\/\//i.test(given)) throw new TypeError("The server’s address must begin with http://, https://, ws:// or wss://.");
  const url = new URL(String(given).replace(/^ws/i, "http"));
  url.pathname = url.pathname.replace(/\/?$/, "/");
  return url;
}
