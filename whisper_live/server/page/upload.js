// A file. The server decodes it, so any format and length will do, and the browser's memory stays small.

import { KeyError, refusalOf } from "./connection.js";

/** Returns `done` and `stop`. */
export function upload(file, { language, translate, key }, view) {
  const request = new XMLHttpRequest(); // Unlike fetch, it reports the progress of sending.
  let stopped = false;

  async function run() {
    // Or a wrong key would show only once all was sent.
    const [refusal, seconds] = await Promise.all([key ? refusalOf(key) : null, durationOf(file)]);
    if (refusal) throw refusal;
    if (stopped) return;
    const form = new FormData();
    form.set("language", language);
    form.set("stream", "true");
    form.set("response_format", "verbose_json");
    if (!translate) form.set("timestamp_granularities[]", "word");
    form.set("file", file);
    request.open("POST", `v1/audio/${translate ? "translations" : "transcriptions"}`);
    if (key) request.setRequestHeader("Authorization", `Bearer ${key}`);

    let readUntil = 0;
    let last = null;
    request.upload.onprogress = ({ loaded, total }) => view.progress(loaded / total);
    request.upload.onload = () => {
      view.state("working", "Transcribing");
      view.progress(0);
    };
    request.onprogress = () => {
      const news = request.responseText.slice(readUntil).split("\n").slice(0, -1);
      for (const line of news) {
        readUntil += line.length + 1;
        if (!line.startsWith("data: {")) continue;
        last = JSON.parse(line.slice("data: ".length));
        if (!last.segment) continue;
        view.text([last.segment], null);
        view.clock(last.segment.end);
        view.progress(last.segment.end / seconds);
      }
    };
    await new Promise((resolve) => {
      request.onloadend = resolve;
      request.send(form);
    });
    if (stopped) return;
    if (last?.type !== "transcript.text.done") throw faultOf(request, last);
    if (last.warnings || !last.text) view.notice(last.warnings?.join(". ") ?? "No speech was heard in this file.");
  }

  function stop() {
    stopped = true;
    request.abort();
  }
  return { done: run(), stop };
}

function faultOf(request, last) {
  if (request.status === 401) return new KeyError();
  if (last?.error) return new Error(last.error.message);
  if (request.status < 400) return new Error("The connection was lost before the end of the file.");
  try {
    return new Error(JSON.parse(request.responseText).error.message);
  } catch {
    return new Error(`A proxy refused the file with status ${request.status}.`);
  }
}

/** For the progress bar. NaN if the browser does not know the format. */
function durationOf(file) {
  const audio = new Audio();
  return new Promise((resolve) => {
    audio.onloadedmetadata = audio.onerror = () => resolve(audio.duration);
    setTimeout(resolve, 1000, NaN); // iOS loads nothing until it is played.
    audio.preload = "metadata";
    audio.src = URL.createObjectURL(file);
  }).finally(() => URL.revokeObjectURL(audio.src));
}
