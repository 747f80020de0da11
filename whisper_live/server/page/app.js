// The speaker's page: what each control does.

import { capture, INSECURE, listMicrophones, openMicrophone, openTab } from "./capture.js";
import { KeyError } from "../client.js";
import { $, $$, element, setting, showState } from "./dom.js";
import { listen } from "./live.js";
import { Meter } from "./meter.js";
import { Player } from "./player.js";
import { broadcastChoice, clearSharedText, continueLeftBehind, revokeLeftBehind, setUpSharing, share, showSource, stopSharing } from "./share.js";
import { Transcript } from "./transcript.js";
import { upload } from "./upload.js";
import { askForKey, clearNotices, showClock, showFact, showIdle, showNotice, showOptions, showRunning } from "./view.js";

/** How long the Copy button says that it has copied. */
const COPIED_MS = 1500;
/** The main button ignores a second press within this time. */
const DOUBLE_PRESS_MS = 500;

const meter = new Meter($("#meter"));
const transcript = new Transcript();
const player = new Player(transcript);
const restored = transcript.restore().then(showTranscriptSource);
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

/** The running transcription, as `listen` or `upload` returns it. */
let job = null;
let awaitingPermission = false;
/** Repeats the action that failed for want of a key. */
let retryWithKey = null;
let lastPress = {};

function choices() {
  const text = (id) => $(id).value.trim();
  return {
    language: text("#language"),
    translate: $("#translate").checked,
    speakers: $("#speakers").checked,
    hotwords: text("#hotwords"),
    broadcast: broadcastChoice(),
    key: text("#key"),
  };
}

function report(error, retry) {
  if (!(error instanceof KeyError)) return showNotice(error.message);
  retryWithKey = retry;
  askForKey(error.message);
}

/** Asks before text is discarded that is nowhere else. `others` counts such transcripts from closed tabs. */
function mayDiscard(others = 0) {
  if (!others) return !transcript.unsaved || confirm("Discard this transcript? It has not been copied or downloaded.");
  const older = others > 1 ? `the ${others} that closed tabs have left? They have` : "the one that a closed tab has left? That has";
  return confirm(`Discard this transcript, and ${older} not been copied or downloaded.`);
}

/** Begins an empty transcript, for a file's text or else for live text. */
function replaceTranscript(file = null) {
  transcript.discard();
  transcript.file = file;
  player.close();
  showFact("model", "");
  showClock(0);
  showSource(Boolean(file));
}

/** Removes the text from wherever somebody else could still read it. */
async function clear() {
  if (!mayDiscard(await transcript.countUnsavedOthers()) || job) return;
  replaceTranscript();
  transcript.discardOthers();
  clearNotices();
  clearSharedText();
  $("#main").focus();
}

function showTranscriptSource() {
  showClock(transcript.endSeconds);
  showSource(Boolean(transcript.file));
}

async function run(started, retry) {
  [job, retryWithKey] = [started, null];
  await job.done.catch((error) => report(error, retry));
  job = null;
  showIdle();
  transcript.finish();
  showSource(Boolean(transcript.file));
  meter.clear();
}

const microphone = (inMeeting) => openMicrophone($("#microphone").value, inMeeting).finally(showMicrophones);

/** Each function in `openers` opens one channel. */
async function startLive(...openers) {
  if (job || awaitingPermission) return;
  clearNotices();
  showState("waiting", "Waiting for permission");
  awaitingPermission = true;
  await restored;
  const source = await capture(...openers).catch(report);
  awaitingPermission = false;
  // A file's text has the file's times, so live text cannot be added to it.
  if (!source || (transcript.file && !mayDiscard())) {
    source?.stop();
    return showIdle();
  }
  if (openers.length > 1) $("#speakers").checked = true;
  showRunning(false);
  transcript.begin(Boolean(transcript.file));
  transcript.scroll.resume();
  await run(listen(source, choices, transcript, meter, transcript.file && replaceTranscript), () => startLive(...openers));
}

async function startFile(file, otherFiles = []) {
  await restored;
  if (job || awaitingPermission) return showNotice("Stop the transcription that is running before you open a file.");
  clearNotices();
  const { name, size } = file;
  const { language, translate, speakers, hotwords } = choices();
  const source = { name, size, choices: JSON.stringify([language, translate, speakers, hotwords]), complete: false };
  const shown = transcript.file;
  const isShown = shown?.name === name && shown.size === size;
  const continues = isShown && !shown.complete && (shown.choices ?? source.choices) === source.choices;
  if (otherFiles.length) {
    showNotice(`The page takes one file at a time, and chose ${name}. Left out: ${otherFiles.map((one) => one.name).join(", ")}.`);
  }
  if (isShown && !continues && !player.hasFile) {
    showNotice(`The text of ${name} is already here, and can now be played. To transcribe it anew, open it once more.`);
    return player.open(file);
  }
  if (!continues && !mayDiscard()) return;

  function replace() {
    replaceTranscript(source);
    player.open(file);
  }

  if (continues && !player.hasFile) player.open(file);
  showRunning(true);
  showSource(true);
  transcript.begin(!continues);
  showFact("name", name);
  await run(upload(file, choices(), transcript, continues ? null : replace), () => startFile(file));
}

async function copy() {
  try {
    await navigator.clipboard.writeText(transcript.render("txt"));
  } catch {
    // An insecure page has only the old clipboard interface, which copies the selection.
    getSelection().selectAllChildren($("#lines"));
    if (!document.execCommand("copy")) return showNotice("The browser did not allow copying. The text is selected.");
    getSelection().removeAllRanges();
  }
  transcript.markSaved();
  const show = (icon, label) => {
    $("#copy use").setAttribute("href", `#i-${icon}`);
    $("#copy span").textContent = label;
  };
  show("done", "Copied");
  setTimeout(show, COPIED_MS, "copy", "Copy");
}

function download(format) {
  const href = URL.createObjectURL(new Blob([transcript.render(format)], { type: "application/octet-stream" }));
  element("a", { href, download: `${transcript.file ? transcript.title : transcript.title.toLowerCase()}.${format}` }).click();
  setTimeout(URL.revokeObjectURL, 60000, href);
  transcript.markSaved();
}

/** Offers a choice once there is one. Browsers name the devices only after the user has allowed the microphone. */
async function showMicrophones() {
  const devices = await listMicrophones();
  const chosen = setting("localStorage", "microphone");
  const options = devices.map(({ label, deviceId }) => new Option(label, deviceId, false, deviceId === chosen));
  $("#microphone").replaceChildren(new Option("Default input", ""), ...options);
  $("#microphone").parentElement.hidden = devices.length < 2;
}

function showTheme(theme) {
  document.documentElement.dataset.theme = theme;
  $("#theme").ariaPressed = theme ? theme === "dark" : prefersDark.matches;
  meter.draw();
}

// A double click acts once. The main button changes its meaning when pressed, so it also ignores a quick second tap or
// a held key.
addEventListener(
  "click",
  (event) => {
    const button = event.target.closest("button");
    const again = button?.id === "main" && button === lastPress.button && event.timeStamp - lastPress.at < DOUBLE_PRESS_MS;
    if (button && (event.detail > 1 || again)) event.stopPropagation();
    else lastPress = { button, at: event.timeStamp };
  },
  { capture: true },
);
$("#main").addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && event.preventDefault());
$("#main").onclick = () => (job ? job.stop() : startLive(microphone));
$("#tab").onclick = () => startLive(openTab);
$("#meeting").onclick = () => startLive(() => microphone(true), openTab);
$("#tab").hidden = $("#meeting").hidden = isSecureContext && !navigator.mediaDevices.getDisplayMedia;
$("#open").onclick = () => $("#file").click();
$("#file").onchange = ({ target }) => {
  if (target.files.length) startFile(target.files[0]);
  target.value = "";
};

$("#options").onclick = () => showOptions($("#options").ariaExpanded !== "true");
for (const name of ["language", "hotwords"]) {
  $(`#${name}`).value = setting("localStorage", name);
  $(`#${name}`).onchange = ({ target }) => {
    setting("localStorage", name, target.value);
    job?.applyChoices?.();
  };
}
for (const [name, apply] of Object.entries({ translate: "applyChoices", speakers: "reconnect" })) {
  $(`#${name}`).checked = setting("localStorage", name) === "true";
  $(`#${name}`).onchange = ({ target }) => {
    setting("localStorage", name, target.checked);
    job?.[apply]?.();
  };
}
$("#doubts").checked = setting("localStorage", "doubts") === "true";
$("#doubts").onchange = ({ target }) => setting("localStorage", "doubts", target.checked);
$("#microphone").onchange = ({ target }) => {
  setting("localStorage", "microphone", target.value);
  job?.switchMicrophone?.(microphone).catch(report);
};
navigator.mediaDevices?.addEventListener("devicechange", showMicrophones);
showMicrophones();
$("#key").value = setting("sessionStorage", "key");
$("#key").oninput = () => setting("sessionStorage", "key", $("#key").value);
$("#key").onkeydown = (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  if (job) job.reconnect?.();
  else if (retryWithKey) retryWithKey();
  else $("#main").focus();
};

showTheme(setting("localStorage", "theme"));
prefersDark.onchange = () => showTheme(document.documentElement.dataset.theme);
$("#theme").onclick = () => {
  const dark = $("#theme").ariaPressed !== "true";
  // A choice that matches the system's theme is not stored, so that the page follows the system again.
  const theme = dark === prefersDark.matches ? "" : dark ? "dark" : "light";
  setting("localStorage", "theme", theme);
  showTheme(theme);
};

const startSharing = () => share(choices().key, job?.reconnect).catch((error) => report(error, startSharing));
setUpSharing();
$("#share").onclick = startSharing;
// The stream reconnects without the key, so that not even a server that has not heard of the revocation gets text for the link.
$("#revoke").onclick = () => stopSharing().then(() => job?.reconnect?.(), report);
$("#revoke-left-behind").onclick = () => revokeLeftBehind().catch(report);
$("#continue-link").onclick = async () => {
  await continueLeftBehind();
  job?.reconnect?.();
  startSharing();
};

$("#copy").onclick = copy;
for (const button of $$("[data-format]")) button.onclick = () => download(button.dataset.format);
$("#correct").onclick = () => (transcript.correcting = !transcript.correcting);
$("#clear").onclick = clear;
$("#large").onclick = () => $("#captions").showModal();
for (const button of $$("dialog .close")) button.onclick = () => button.closest("dialog").close();
$("#notice button").onclick = clearNotices;

addEventListener("dragover", (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.add("dropping");
});
addEventListener("dragleave", (event) => event.relatedTarget || document.body.classList.remove("dropping"));
addEventListener("drop", (event) => {
  document.body.classList.remove("dropping");
  const items = [...event.dataTransfer.items].filter(({ kind }) => kind === "file");
  if (!items.length) return;
  event.preventDefault();
  const dropped = items.map((item) => item.getAsFile());
  const file = dropped[items.findIndex((item) => !item.webkitGetAsEntry()?.isDirectory)];
  if (file) startFile(file, dropped.filter((other) => other !== file));
  else showNotice(`${dropped[0].name} is a folder. Drop one of the files in it.`);
});
addEventListener("beforeunload", (event) => (job || transcript.atRisk) && event.preventDefault());

if (!isSecureContext) showNotice(INSECURE);
