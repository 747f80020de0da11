// What outlives a connection: the audio that is not yet final, and where the text stands.

const CONTEXT_CHARACTERS = 1000;

export class ReplayBuffer {
  /** Blocks of samples, from `#finalSample` on. */
  blocks = [];
  #rate;
  #originSeconds;
  #finalSample = 0;
  #heardSample = 0;
  #lastStart = -1;
  #context = "";
  #partial = null;

  constructor(rate, originSeconds) {
    this.#rate = rate;
    this.#originSeconds = originSeconds;
  }

  get heardSeconds() {
    return this.#originSeconds + this.#heardSample / this.#rate;
  }

  get backlogSeconds() {
    return (this.#heardSample - this.#finalSample) / this.#rate;
  }

  add(block) {
    this.blocks.push(block);
    this.#heardSample += block.length;
  }

  forgetContext() {
    this.#context = "";
  }

  /** The handshake's fields for a connection that begins with `blocks`. */
  handshake() {
    return {
      audio_format: "int16",
      sample_rate: this.#rate,
      progress: true,
      send_last_n_segments: 1,
      time_offset: this.#originSeconds + this.#finalSample / this.#rate,
      context: this.#context,
    };
  }

  /** The new finals in a message, the partial that now stands, and whether any audio became final. */
  read(message) {
    const finals = [];
    let until = Number(message.final_until);
    for (const fields of message.segments ?? []) {
      const segment = { ...timed(fields), words: fields.words?.map(timed) };
      if (!segment.completed) {
        this.#partial = segment;
      } else if (segment.start > this.#lastStart) {
        finals.push(segment);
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
    const until = Math.min(Math.round((seconds - this.#originSeconds) * this.#rate), this.#heardSample);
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
