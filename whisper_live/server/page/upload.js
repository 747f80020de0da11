// Transcribes a file. The server decodes it, so any format and length will do, and the browser's memory stays small.

import { KeyError, refusalOf } from "./connection.js";
import { showState } from "./dom.js";
import { clockTime } from "./subtitles.js";
import { showClock, showNotice, showProgress } from "./view.js";

const HEALTH_CHECK_MS = 5000;

/** Returns the promise `done`, and `stop`. */
export function upload(file, { language, translate, speakers, hotwords, key }, transcript) {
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
      transcript.add([{ ...lastEvent.segment, translated: translate }], null);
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
    const refusal = await refusalOf(key);
    if (refusal) throw refusal;
    if (!cancelled) await send();
    if (lastEvent?.type === "transcript.text.done") {
      transcript.file.complete = true;
      if (lastEvent.warnings || !lastEvent.text) showNotice(lastEvent.warnings?.join(". ") ?? "No speech was heard in this file.");
      return;
    }
    if (transcript.segments.length) showNotice(`The text of ${file.name} is incomplete: it ends at ${clockTime(transcript.endSeconds)}.`);
    throw cancelled ? new Error(`The transcription of ${file.name} was cancelled.`) : await faultOf(request, lastEvent, file);
  }

  function stop() {
    cancelled = true;
    request.abort();
  }
  return { done: run(), stop };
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
