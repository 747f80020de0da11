// Runs on the audio thread, and converts mono samples to blocks of 16-bit integers, at the device's own rate.

const BLOCK_SECONDS = 0.05;

class Capture extends AudioWorkletProcessor {
  #block = new Int16Array(Math.round(sampleRate * BLOCK_SECONDS));
  #filled = 0;
  #stopped = false;

  constructor() {
    super();
    this.port.onmessage = () => {
      this.#stopped = true;
      this.#post();
      this.port.postMessage(null);
    };
  }

  process([[samples = []]]) {
    for (const sample of this.#stopped ? [] : samples) {
      this.#block[this.#filled++] = Math.max(-1, Math.min(1, sample)) * 32767;
      if (this.#filled === this.#block.length) this.#post();
    }
    return !this.#stopped;
  }

  #post() {
    if (this.#filled) this.port.postMessage(this.#block.slice(0, this.#filled));
    this.#filled = 0;
  }
}

registerProcessor("capture", Capture);
