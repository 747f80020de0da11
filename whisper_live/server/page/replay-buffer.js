// Keeps the audio that has no final text yet, and the end of the text, so that a new connection can resume the stream.

const CONTEXT_CHARACTERS = 1000;

export class ReplayBuffer {
  /** The blocks of samples from `#finalSample` to `#endSample`. */
  blocks = [];
  #rate;
  #startSeconds;
  #finalSample = 0;
  #endSample = 0;
  #lastStart = -1;
  #context = "";
  #partial = null;
  #speakers;

  constructor(rate, startSeconds, speakers) {
    this.#speakers = speakers;
    this.#rate = rate;
    this.#startSeconds = startSeconds;
  }

  get endSeconds() {
    return this.#startSeconds + this.#endSample / this.#rate;
  }

  get pendingSeconds() {
    return (this.#endSample - this.#finalSample) / this.#rate;
  }

  add(block) {
    this.blocks.push(block);
    this.#endSample += block.length;
  }

  forgetContext() {
    this.#context = "";
  }

  /** Returns the handshake's fields for a connection that begins with `blocks`. */
  handshake() {
    return {
      audio_format: "int16",
      sample_rate: this.#rate,
      progress: true,
      send_last_n_segments: 1,
      time_offset: this.#startSeconds + this.#finalSample / this.#rate,
      context: this.#context,
      speaker_state: this.#speakers.state,
    };
  }

  /** Returns a message's new finals, the current partial, and whether more audio is final. Segments get `extra`. */
  read(message, extra) {
    const finals = [];
    this.#speakers.state = message.speaker_state ?? this.#speakers.state;
    let until = Number(message.final_until);
    for (const fields of message.segments ?? []) {
      const segment = { ...timed(fields), ...extra, words: fields.words?.map(timed) };
      if (!segment.completed) {
        this.#partial = segment;
      } else if (segment.start > this.#lastStart) {
        finals.push(this.#speakers.renumbered(segment));
        this.#lastStart = segment.start;
        this.#partial = null;
        this.#context = [...(this.#context + segment.text)].slice(-CONTEXT_CHARACTERS).join("");
        until = Math.max(until, segment.end);
      }
    }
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
