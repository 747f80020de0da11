// Transcribes a file. The server decodes it, so any format and length will do, and the browser's memory stays small.

import { KeyError, refusalOf } from "../client.js";
import { SERVER_URL, showState } from "./dom.js";
import { clockTime } from "./subtitles.js";
import { showClock, showNotice, showProgress } from "./view.js";

/** How often the server is asked whether it is alive, and how long it may take to answer. */
const HEALTH_CHECK_MS = 5000;

/**
 * If `replace` is given, it is called to discard the old text once the file has given some. Otherwise the transcript
 * holds the first part of this file, and gets the rest. Returns the promise `done`, and `stop`.
 */
export function upload(file, { language, translate, speakers, hotwords, key }, transcript, replace) {
  const knownSeconds = replace ? 0 : transcript.endSeconds;
  const request = new XMLHttpRequest(); // Unlike fetch, it reports the progress of sending.
  let state = ["waiting", "Uploading"];
  let cancelled = false;
  let lastEvent = null;
  let readUntil = 0;

  function readEvents() {
    for (const line of request.responseText.slice(readUntil).split("\n").slice(0, -1)) {
      readUntil += line.length + 1;
      // With speakers the text comes at the end, and comments tell the progress.
      const [, doneSeconds, totalSeconds] = line.match(/^: transcribed (\S+) of (\S+) s$/) ?? [];
      if (doneSeconds) showProgress(doneSeconds / totalSeconds);
      if (!line.startsWith("data: {")) continue;
      lastEvent = JSON.parse(line.slice("data: ".length));
      if (!lastEvent.segment) continue;
      replace?.();
      replace = null;
      const segment = partAfter(withSpacedWords(lastEvent.segment), knownSeconds);
      if (segment) transcript.add([{ ...segment, translated: translate }]);
      showClock(lastEvent.segment.end);
      showProgress(lastEvent.segment.end / lastEvent.duration);
    }
  }

  /** A long silence in the file gives no events either, so only a separate request can tell a frozen server. */
  async function checkHealth() {
    const answer = await fetch("health", { signal: AbortSignal.timeout(HEALTH_CHECK_MS) }).catch(() => null);
    const running = !cancelled && request.readyState !== XMLHttpRequest.DONE;
    if (running) showState(...(answer ? state : ["waiting", "Server is not answering"]));
  }

  async function send() {
    const form = new FormData();
    const fields = { language, speakers, hotwords, stream: true, response_format: "verbose_json" };
    for (const [name, value] of Object.entries(fields)) form.set(name, value);
    if (!translate) form.set("timestamp_granularities[]", "word");
    form.set("file", file);
    request.open("POST", `v1/audio/${translate ? "translations" : "transcriptions"}`);
    if (key) request.setRequestHeader("Authorization", `Bearer ${key}`);
    request.upload.onprogress = ({ loaded, total }) => showProgress(loaded / total);
    request.upload.onload = () => {
      showState(...(state = ["working", "Transcribing"]));
      showProgress(NaN);
    };
    request.onprogress = readEvents;
    const watchdog = setInterval(checkHealth, HEALTH_CHECK_MS);
    await new Promise((resolve) => {
      request.onloadend = resolve;
      request.send(form);
    });
    clearInterval(watchdog);
    readEvents();
  }

  async function run() {
    // The key is checked first, or a wrong one would show only after the whole file was sent.
    const refusal = await refusalOf(SERVER_URL, key);
    if (refusal) throw refusal;
    if (!cancelled) await send();
    if (lastEvent?.type === "transcript.text.done") {
      if (!replace) transcript.file.complete = true;
      if (lastEvent.warnings || !lastEvent.text) showNotice(lastEvent.warnings?.join(". ") ?? "No speech was heard in this file.");
      return;
    }
    if (!replace) showNotice(`The text of ${file.name} is incomplete: it ends at ${clockTime(transcript.endSeconds)}.`);
    throw cancelled ? new Error(`The transcription of ${file.name} was cancelled.`) : await faultOf(request, lastEvent, file);
  }

  function stop() {
    cancelled = true;
    request.abort();
  }
  return { done: run(), stop };
}

/** An upload's words come without their spaces. This gives them back, so that the words add up to the text. */
function withSpacedWords(segment) {
  let rest = segment.text;
  const words = segment.words?.map((timed) => {
    const word = rest.match(/^\s*/)[0] + timed.word;
    rest = rest.slice(word.length);
    return { ...timed, word };
  });
  return { ...segment, words };
}

/** Returns the part of a segment that follows a time, or null. A second run may cut the segments elsewhere. */
function partAfter(segment, seconds) {
  const follows = ({ start, end }) => (start + end) / 2 > seconds;
  if (segment.start >= seconds) return segment;
  if (!segment.words?.length) return follows(segment) ? segment : null;
  const words = segment.words.filter(follows);
  return words.length ? { ...segment, words, start: words[0].start, text: words.map(({ word }) => word).join("") } : null;
}

async function faultOf(request, lastEvent, file) {
  if (request.status === 401) return new KeyError();
  if (lastEvent?.error) return new Error(lastEvent.error.message);
  if (request.status < 400) {
    // The browser reports a file that it cannot read in the same way as a network fault.
    const readable = await file.slice(0, 1).arrayBuffer().catch(() => null);
    return new Error(readable ? "The connection was lost before the end of the file." : `${file.name} cannot be read.`);
  }
  try {
    return new Error(JSON.parse(request.responseText).error.message);
  } catch {
    return new Error(`A proxy refused the file with status ${request.status}.`);
  }
}
