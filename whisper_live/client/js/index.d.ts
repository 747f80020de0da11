/// <reference lib="dom" />

/**
 * Sends `audio` to the server at `url`, and yields the events until all the text is final.
 *
 * A lost connection is resumed, with no word lost or doubled. Leaving the loop early drops the text that is not final.
 * It throws if the server cannot be reached at first, refuses the options, or stays away for `retrySeconds`.
 */
export function transcribe(url: string | URL, audio: AudioSource, options?: Options): AsyncGenerator<TranscriptEvent, void>;

/** Opens a browser's microphone, or takes the audio of another stream, such as a tab's or a call's. */
export function microphone(source?: MediaTrackConstraints | MediaStream): Promise<Microphone>;

/** The server asks for an API key, and `apiKey` is missing or wrong. */
export class KeyError extends Error {}

/** Samples, interleaved if there are several channels. Bytes are little-endian 16-bit samples, cut anywhere. */
export type Samples = Int16Array | Float32Array | Uint8Array;
export type AudioSource = (AsyncIterable<Samples> | Iterable<Samples>) & { sampleRate?: number; stop?(): void };

export interface Microphone extends AsyncIterable<Float32Array> {
  readonly sampleRate: number;
  /** Ends the audio. `transcribe` then completes the text, and returns. */
  stop(): void;
}

export interface Options extends Handshake {
  apiKey?: string;
  /** How long to go on reconnecting. The default is 300. */
  retrySeconds?: number;
  /** Ends the stream at once, and throws the signal's reason. */
  signal?: AbortSignal;
}

/** The keys of the native protocol's handshake, but for those with which the client resumes. See docs/protocol.md. */
export interface Handshake {
  model?: string;
  language?: string;
  languages?: string[];
  language_per_turn?: boolean;
  task?: "transcribe" | "translate";
  initial_prompt?: string;
  hotwords?: string[] | string;
  word_timestamps?: boolean;
  latency?: "low" | "balanced" | "accurate";
  /** False for a recording, which then has no partials and is transcribed in long windows. */
  live?: boolean;
  turn_detection?: "silence" | "semantic";
  use_vad?: boolean;
  vad_parameters?: {
    threshold?: number;
    neg_threshold?: number;
    min_speech_duration_ms?: number;
    min_silence_duration_ms?: number;
    speech_pad_ms?: number;
    max_speech_duration_s?: number;
  };
  /** The default is the source's `sampleRate`, or else 16000. */
  sample_rate?: number;
  channels?: number;
  separate_channels?: boolean;
  loopback?: boolean;
  redact?: ("numbers" | "aggressive_numbers" | "pci" | "ssn")[];
  replace?: Record<string, string>;
  translate_to?: string[];
  speakers?: boolean;
  max_speakers?: number;
  known_speakers?: { name: string; audio_base64: string }[];
  diarization_threshold?: number;
  uid?: string | number;
  /** True gives a link for an audience. The `broadcastKey` of an earlier stream keeps that stream's link. */
  broadcast?: boolean | string;
}

/** Times are seconds from the first sample. A text has its leading space, so texts are joined with nothing between. */
export interface Segment {
  text: string;
  start: number;
  end: number;
  language?: string;
  /** With `separate_channels`, counted from 0. */
  channel?: number;
  /** With `speakers`: "SPEAKER_00" and so on, counted for each channel, or the name of a known speaker. */
  speaker?: string;
}

export interface Word {
  word: string;
  start: number;
  end: number;
  probability?: number;
  speaker?: string;
}

export type State = "listening" | "catching up" | "finishing" | "silent" | "reconnecting" | "full" | "needs key";

export type TranscriptEvent =
  /** The server has accepted the stream. It comes again after each resume. */
  | { type: "ready"; model: string; watchUrl?: string; broadcastKey?: string }
  /** The best guess at the speech after the last final. `committed` is the start of `text` that will never change. */
  | ({ type: "partial"; committed: string } & Segment)
  /** A completed segment, which replaces its channel's partial. */
  | ({ type: "final"; words?: Word[] } & Segment)
  /** A final in one of the languages of `translate_to`. */
  | ({ type: "translation"; language: string } & Segment)
  | { type: "language"; language: string; probability: number; channel?: number }
  /** The speaker has paused, and all their text is final. */
  | { type: "end_of_turn"; channel?: number }
  | { type: "state"; state: State; reason?: string }
  | { type: "warning"; message: string };
