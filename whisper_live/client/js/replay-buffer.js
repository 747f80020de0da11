// Keeps the audio that has no final text yet, and the end of the text, so that a new connection can resume the stream.

import { Splice, textLanguage } from "./splice.js";

/** So much of the final text is given to a new connection as its context. */
const CONTEXT_CHARACTERS = 1000;
/** The shortest pause that ends a turn. Committed text may hold later turns, so a turn's end passes only this much. */
const TURN_PAUSE_SECONDS = 0.3;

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
  #context = "";
  /** How many channels are interleaved in the blocks. */
  #channelCount;
  #separate;
  /** The text of each separate channel, or of their mix. A segment with no `channel` belongs to the first. */
  #channels;

  constructor({ rate, channels, separate, startSeconds, speakerState }) {
    this.#rate = rate;
    this.#startSeconds = startSeconds;
    this.speakerState = speakerState;
    this.#channelCount = channels;
    this.#separate = separate;
    this.#channels = Array.from({ length: separate ? channels : 1 }, () => new ChannelText());
  }

  get endSeconds() {
    return this.#startSeconds + this.#endSample / this.#rate;
  }

  get pendingSeconds() {
    return (this.#endSample - this.#finalSample) / this.#rate;
  }

  /** The finals and the open segments, as the handshake's `shown` has them. */
  get shown() {
    const fields = ({ text, start, end, committed, channel, ...rest }) => ({ text, start, end, committed, channel, language: textLanguage(rest) });
    return { finals: this.#broadcastFinals, partials: this.#partials.filter(({ committed }) => committed).map(fields) };
  }

  get #partials() {
    return this.#channels.map(({ partial }) => partial).filter(Boolean);
  }

  add(block) {
    this.blocks.push(block);
    this.#endSample += block.length / this.#channelCount;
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
    for (const channel of this.#channels) channel.rewind();
    return {
      audio_format: "int16",
      sample_rate: this.#rate,
      channels: this.#channelCount,
      ...(this.#separate && { separate_channels: true, channel_offsets: this.#channels.map(({ finalUntil }) => finalUntil) }),
      progress: true,
      send_last_n_segments: 1,
      time_offset: this.#startSeconds + this.#finalSample / this.#rate,
      context: this.#context,
      speaker_state: this.speakerState,
    };
  }

  /** Returns a message's new finals, the current partials, and whether more audio is final. Segments get `extra`. */
  read(message, extra) {
    this.speakerState = message.speaker_state ?? this.speakerState;
    this.#broadcastFinals = message.broadcast_finals ?? this.#broadcastFinals;
    const segments = (message.segments ?? []).map((fields) => ({ ...timed(fields), ...extra, words: fields.words?.map(timed) }));
    const finals = segments.flatMap((segment) => this.#channels[segment.channel ?? 0].take(segment));
    // Of separate channels, one may be ahead of the others, so its final says nothing of their audio.
    const ends = segments.filter(({ completed, channel }) => completed && channel === undefined).map(({ end }) => end);
    const until = Math.max(Number(message.final_until), ...ends);
    this.#channels.forEach((channel, index) => {
      const isOwn = ({ channel: own = 0 }) => own === index;
      finals.push(...channel.passed(message.end_of_turn && isOwn(message) ? until + TURN_PAUSE_SECONDS : until));
      if (!segments.some(isOwn)) channel.withdraw(until);
    });
    this.#context = [...(this.#context + finals.map(({ text }) => text).join(""))].slice(-CONTEXT_CHARACTERS).join("");
    // While a splice lasts, its text is not final, so another connection would need its audio.
    const advanced = !this.#channels.some(({ splice }) => splice) && this.#release(until);
    return { finals, partials: this.#partials, advanced };
  }

  #release(seconds) {
    const until = Math.min(Math.round((seconds - this.#startSeconds) * this.#rate), this.#endSample);
    const advanced = until > this.#finalSample;
    let count = advanced ? (until - this.#finalSample) * this.#channelCount : 0;
    while (count > 0 && count >= this.blocks[0].length) count -= this.blocks.shift().length;
    if (count) this.blocks[0] = this.blocks[0].subarray(count);
    if (advanced) this.#finalSample = until;
    return advanced;
  }
}

/** One channel's open segment. The methods that return finals give an array of those that are new. */
class ChannelText {
  partial = null;
  /** It is set from a resume until a final covers the text that was committed before. */
  splice = null;
  /** The end of the last final. */
  finalUntil = 0;
  /** The start of the last final that was received, since messages repeat it. */
  #lastStart = -1;

  rewind() {
    this.splice = this.partial?.committed ? new Splice(this.partial) : null;
    this.#lastStart = -1;
  }

  take(segment) {
    if (segment.start <= this.#lastStart) return [];
    if (segment.completed && !segment.text) {
      this.withdraw(segment.end);
      return this.passed(segment.end);
    }
    const finals = this.passed(segment.start);
    if (!segment.completed) {
      this.partial = this.splice?.partial(segment) ?? segment;
      return finals;
    }
    this.#lastStart = segment.start;
    return [...finals, ...this.#completed(this.splice?.final(segment) ?? [segment])];
  }

  /** Completes the committed text if the new connection has come this far without a final that covers it. */
  passed(seconds) {
    return seconds >= this.splice?.shown.end ? this.#completed(this.splice.unconfirmedFinals()) : [];
  }

  /** Drops a partial from before this time, which was no speech after all. */
  withdraw(seconds) {
    if (!this.splice && this.partial?.start < seconds) this.partial = null;
  }

  #completed(finals) {
    if (finals.length) [this.partial, this.splice, this.finalUntil] = [null, null, finals.at(-1).end];
    return finals;
  }
}

function timed(fields) {
  return { ...fields, start: Number(fields.start), end: Number(fields.end) };
}
