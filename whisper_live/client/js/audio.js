// The audio that `transcribe` takes: any source of samples, and a browser's microphone.

/** How the common audio files begin. Taken for samples, their bytes would be noise, and give no text. */
const FILE_HEADER = /^(RIFF.{4}WAVE|OggS|fLaC|ID3|\x1aE\xdf\xa3|.{4}ftyp)/s;
/** The microphone's audio is handed on in blocks of about this length. */
const MICROPHONE_BLOCK_SECONDS = 0.05;
/** Runs on the audio thread. It posts blocks of samples and, when it is told to stop, the rest of them and then null. */
const WORKLET = `registerProcessor("samples", class extends AudioWorkletProcessor {
  samples = [];
  post = () => this.port.postMessage(Float32Array.from(this.samples.splice(0)));
  constructor() {
    super();
    this.port.onmessage = () => (this.post(), this.port.postMessage(null));
  }
  process([[input = []]]) {
    if (this.samples.push(...input) >= sampleRate * ${MICROPHONE_BLOCK_SECONDS}) this.post();
    return true;
  }
});`;

/**
 * Yields a source's samples as Int16Arrays of up to a second, with the same number of samples for each channel.
 * They are copies, since they are kept for a resume and the source may use its own arrays again.
 */
export async function* blocksOf(audio, rate, channels) {
  const [frameBytes, secondBytes] = [2 * channels, 2 * channels * rate];
  let rest = null;
  for await (const chunk of audio) {
    const bytes = bytesOf(chunk);
    if (!rest && chunk instanceof Uint8Array && FILE_HEADER.test(String.fromCharCode(...bytes.subarray(0, 12)))) {
      throw new TypeError("The audio must be raw samples, but this is a file. Decode it, or post it to /v1/audio/transcriptions.");
    }
    const joined = new Uint8Array((rest?.length ?? 0) + bytes.length);
    joined.set(rest ?? []);
    joined.set(bytes, joined.length - bytes.length);
    const whole = joined.length - (joined.length % frameBytes);
    for (let at = 0; at < whole; at += secondBytes) yield new Int16Array(joined.buffer, at, Math.min(secondBytes, whole - at) / 2);
    rest = joined.subarray(whole);
  }
}

function bytesOf(chunk) {
  if (chunk instanceof Float32Array) chunk = Int16Array.from(chunk, (sample) => Math.max(-1, Math.min(1, sample)) * 32767);
  if (chunk instanceof Int16Array || chunk instanceof Uint8Array) return new Uint8Array(chunk.buffer, chunk.byteOffset, chunk.byteLength);
  throw new TypeError(`The audio must be a list or a stream of Int16Array, Float32Array or Uint8Array, but it gave a ${chunk?.constructor?.name}.`);
}

/** @type {typeof import("./index.js").microphone} */
export async function microphone(source = {}) {
  if (!globalThis.AudioWorklet) throw new Error("The microphone needs a browser, and a page on HTTPS or localhost.");
  // These two filters are made for calls, and cut into speech.
  const constraints = { audio: { echoCancellation: false, noiseSuppression: false, ...source } };
  const media = source instanceof MediaStream ? source : await navigator.mediaDevices.getUserMedia(constraints);
  const context = new AudioContext();
  const release = () => {
    if (media !== source) for (const track of media.getTracks()) track.stop();
    context.close();
  };
  const script = URL.createObjectURL(new Blob([WORKLET], { type: "text/javascript" }));
  let node;
  try {
    await context.audioWorklet.addModule(script);
    node = new AudioWorkletNode(context, "samples", { channelCount: 1, channelCountMode: "explicit" });
    // The node's output is silent, but Safari runs only nodes that are connected to the loudspeaker.
    context.createMediaStreamSource(media).connect(node).connect(context.destination);
  } catch (error) {
    release();
    throw error;
  } finally {
    URL.revokeObjectURL(script);
  }
  context.resume();

  const blocks = new Queue();
  node.port.onmessage = ({ data }) => {
    if (data) return blocks.push(data);
    node.port.onmessage = null;
    release();
    blocks.end();
  };
  const stop = () => node.port.postMessage("stop");
  media.getAudioTracks()[0].addEventListener("ended", stop);
  return { sampleRate: context.sampleRate, stop, [Symbol.asyncIterator]: () => blocks.read() };
}

/**
 * Turns callbacks into a loop: `read` yields what is pushed.
 * @template Item
 */
export class Queue {
  /** @type {Item[]} */
  #items = [];
  #ended = false;
  #error;
  #wake;

  /** @param {Item} item */
  push(item) {
    if (!this.#ended) this.#items.push(item);
    this.#wake?.();
  }

  /** Ends `read` once it has yielded all items, with `error` if there is one. Only the first call counts. */
  end(error) {
    if (!this.#ended) [this.#ended, this.#error] = [true, error];
    this.#wake?.();
  }

  async *read() {
    while (this.#items.length || !this.#ended) {
      if (this.#items.length) yield* this.#items.splice(0);
      else await new Promise((resolve) => (this.#wake = resolve));
    }
    if (this.#error) throw this.#error;
  }
}
