// Everything on the speaker's page that shows a state, other than the transcript.

import { $, $$, element, showState } from "./dom.js";
import { clockTime } from "./subtitles.js";

/** Beyond this number, a new message replaces the oldest. */
const MAX_NOTICES = 3;

/** Adds a message to those that are shown, so that a later one does not hide an earlier one. */
export function showNotice(text) {
  const others = $$("#notice p").filter((shown) => shown.textContent !== text);
  setNotices([...others.slice(1 - MAX_NOTICES), element("p", {}, text)]);
}

/** Removes a message that no longer holds. */
export function hideNotice(text) {
  $$("#notice p").find((shown) => shown.textContent === text)?.remove();
  mirrorNotices();
}

export function clearNotices() {
  setNotices([]);
}

function setNotices(paragraphs) {
  $("#notice [role=alert]").replaceChildren(...paragraphs);
  mirrorNotices();
}

/** Large type covers the page and must stay open for its audience, so it shows the newest message itself. */
function mirrorNotices() {
  const newest = $$("#notice p").at(-1)?.textContent ?? "";
  $("#notice").hidden = $("#captions-notice").hidden = !newest;
  $("#captions-notice").textContent = newest;
}

/** Shows one of the facts above the transcript, or hides it if the value is empty. */
export function showFact(name, value) {
  $(`#${name}`).textContent = value;
  $(`#${name}`).parentElement.hidden = !value;
}

export function showClock(seconds) {
  $("#clock").textContent = clockTime(seconds);
}

/** Null hides the lag. */
export function showLag(seconds) {
  showFact("lag", seconds === null ? "" : `${seconds.toFixed(seconds < 1 ? 2 : 1)} s`);
}

/** A share that is not a number makes the bar move without an end point. */
export function showProgress(share) {
  if (Number.isFinite(share)) $("#progress").value = share;
  else $("#progress").removeAttribute("value");
}

export function showOptions(open) {
  $("#options").ariaExpanded = open;
}

/** Returns the text of the notice that it shows. */
export function askForKey(cause, remark = "") {
  const text = `${cause} Type it, and press Enter. ${remark}`.trim();
  $("#captions").close();
  showNotice(text);
  showOptions(true);
  $(".key").hidden = false;
  $("#key").focus();
  return text;
}

export function showRunning(isFile) {
  setMainButton("stop", isFile ? "Cancel" : "Stop");
  enableControls(false, isFile);
  showState("waiting", isFile ? "Uploading" : "Connecting");
  showProgress(0);
  showOptions(false);
  $("#main").focus();
}

export function showStopping() {
  setMainButton("close", "Discard the rest");
  if (document.body.dataset.state === "live") showState("working", "Finishing");
}

export function showIdle() {
  setMainButton("mic", "Start microphone");
  enableControls(true, false);
  showState("idle", "Ready");
  showFact("lag", "");
}

function setMainButton(icon, label) {
  $("#main use").setAttribute("href", `#i-${icon}`);
  $("#main span").textContent = label;
}

function enableControls(idle, isFile) {
  for (const control of $$("#tab, #meeting, #open")) control.disabled = !idle;
  for (const control of $$("#language, #translate, #speakers, #hotwords")) control.disabled = isFile;
  $("#clear").disabled ||= !idle;
  $("#meter").hidden = isFile;
  $("#progress").hidden = !isFile;
}
