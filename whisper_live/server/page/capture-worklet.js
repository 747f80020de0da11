// Runs on the audio thread, and converts samples to interleaved blocks of 16-bit integers, at the device's own rate.

const BLOCK_SECONDS = 0.05;

class Capture extends AudioWorkletProcessor {
  #channels;
  #block;
  #filled = 0;
  #stopped = false;

  constructor({ processorOptions: { channels } }) {
    super();
    this.#channels = channels;
    this.#block = new Int16Array(Math.round(sampleRate * BLOCK_SECONDS) * channels);
    this.port.onmessage = () => {
      this.#stopped = true;
      this.#post();
      this.port.postMessage(null);
    };
  }

  process([input]) {
    for (let at = 0; !this.#stopped && at < input[0]?.length; at++) {
      for (let channel = 0; channel < this.#channels; channel++) {
        this.#block[this.#filled++] = Math.max(-1, Math.min(1, input[channel][at])) * 32767;
      }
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
