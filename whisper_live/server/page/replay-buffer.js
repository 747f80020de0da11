// Keeps the audio that has no final text yet, and the end of the text, so that a new connection can resume the stream.

import { Splice, textLanguage } from "./splice.js";

/** So much of the final text is given to a new connection as its context. */
const CONTEXT_CHARACTERS = 1000;

export class ReplayBuffer {
  /** The blocks of samples from `#finalSample` to `#endSample`. */
  blocks = [];
  /** The server's voiceprints, with which a later connection keeps the speakers' labels. */
  speakerState;
  /** The viewers' last finals, which a restarted server needs for those who lack them. */
  #broadcastFinals = [];
  #rate;
  #startSeconds;
  #finalSample = 0;
  #endSample = 0;
  /** The start of the last final that was received, since messages repeat it. */
  #lastStart = -1;
  #context = "";
  #partial = null;
  /** It is set from a resume until a final covers the text that was committed before. */
  #splice = null;

  constructor(rate, startSeconds, speakerState) {
    this.#rate = rate;
    this.#startSeconds = startSeconds;
    this.speakerState = speakerState;
  }

  get endSeconds() {
    return this.#startSeconds + this.#endSample / this.#rate;
  }

  get pendingSeconds() {
    return (this.#endSample - this.#finalSample) / this.#rate;
  }

  /** The finals and the open segment, as the handshake's `shown` has them. */
  get shown() {
    const { text, start, end, committed } = this.#partial ?? {};
    const partials = committed ? [{ text, start, end, committed, language: textLanguage(this.#partial) }] : [];
    return { finals: this.#broadcastFinals, partials };
  }

  add(block) {
    this.blocks.push(block);
    this.#endSample += block.length;
  }

  /** Call this for a connection with another link or none, whose viewers must not get the earlier link's text. */
  forgetBroadcast() {
    this.#broadcastFinals = [];
  }

  forgetContext() {
    this.#context = "";
  }

  /** Prepares for a connection that begins with `blocks`, and returns the fields of its handshake. */
  rewind() {
    this.#splice = this.#partial?.committed ? new Splice(this.#partial) : null;
    this.#lastStart = -1;
    return {
      audio_format: "int16",
      sample_rate: this.#rate,
      progress: true,
      send_last_n_segments: 1,
      time_offset: this.#startSeconds + this.#finalSample / this.#rate,
      context: this.#context,
      speaker_state: this.speakerState,
    };
  }

  /** Returns a message's new finals, the current partial, and whether more audio is final. Segments get `extra`. */
  read(message, extra) {
    const finals = [];
    const complete = (final) => {
      finals.push(final);
      this.#partial = this.#splice = null;
      this.#context = [...(this.#context + final.text)].slice(-CONTEXT_CHARACTERS).join("");
    };
    const passed = (seconds) => seconds >= this.#splice?.shown.end && complete(this.#splice.unconfirmedFinal());

    this.speakerState = message.speaker_state ?? this.speakerState;
    this.#broadcastFinals = message.broadcast_finals ?? this.#broadcastFinals;
    let until = Number(message.final_until);
    for (const fields of message.segments ?? []) {
      const segment = { ...timed(fields), ...extra, words: fields.words?.map(timed) };
      if (segment.start <= this.#lastStart) continue;
      passed(segment.start);
      if (!segment.completed) {
        this.#partial = this.#splice?.partial(segment) ?? segment;
        continue;
      }
      [this.#lastStart, until] = [segment.start, Math.max(until, segment.end)];
      const final = this.#splice ? this.#splice.final(segment) : segment;
      if (final) complete(final);
    }
    passed(message.end_of_turn ? Infinity : until);
    // While a splice lasts, its text is not final, so another connection would need its audio.
    if (this.#splice) return { finals, partial: this.#partial, advanced: false };
    if (!message.segments && this.#partial?.start < until) this.#partial = null; // It was no speech after all.
    return { finals, partial: this.#partial, advanced: this.#release(until) };
  }

  #release(seconds) {
    const until = Math.min(Math.round((seconds - this.#startSeconds) * this.#rate), this.#endSample);
    const advanced = until > this.#finalSample;
    while (this.#finalSample < until) {
      const count = Math.min(this.blocks[0].length, until - this.#finalSample);
      if (count === this.blocks[0].length) this.blocks.shift();
      else this.blocks[0] = this.blocks[0].subarray(count);
      this.#finalSample += count;
    }
    return advanced;
  }
}

function timed(fields) {
  return { ...fields, start: Number(fields.start), end: Number(fields.end) };
}
