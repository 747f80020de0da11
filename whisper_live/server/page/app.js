// What each control does.

import { INSECURE, microphone, release, tab } from "./capture.js";
import { render } from "./subtitles.js";
import { KeyError } from "./connection.js";
import { listen } from "./live.js";
import { upload } from "./upload.js";
import { $, $$, View } from "./view.js";

const COPIED_MS = 1500;

const view = new View();
/** What is being transcribed, if anything. */
let take = null;
let asking = false;
/** The file whose text is shown. Its times are its own, so no other text may join it. */
let fileName = null;

function choices() {
  return { language: $("#language").value, translate: $("#translate").checked, key: $("#key").value.trim() };
}

function complain(error) {
  view.notice(error.message);
  if (error instanceof KeyError) {
    $(".key").hidden = false;
    $("#key").focus();
  }
}

function clear() {
  if (view.unsaved && !confirm("Discard this transcript? It has not been copied or downloaded.")) return false;
  fileName = null;
  view.clear();
  return true;
}

async function follow(started) {
  take = started;
  await take.done.catch(complain);
  take = null;
  view.idle();
}

async function startLive(ask) {
  if (take || asking) return;
  view.notice("");
  asking = true;
  view.state("waiting", "Waiting for permission");
  const media = await ask().catch(complain);
  asking = false;
  if (!media || (fileName && !clear())) {
    if (media) release(media);
    return view.idle();
  }
  view.begin(false);
  $("#main").focus();
  await follow(listen(media, choices, view, view.segments.length ? view.seconds : 0));
}

async function startFile(file) {
  if (take || asking) return view.notice("Stop the transcription that is running before you open a file.");
  if (!clear()) return;
  view.notice("");
  view.fact("name", (fileName = file.name));
  view.begin(true);
  $("#main").focus();
  await follow(upload(file, choices(), view));
}

async function copy() {
  const text = render(view.segments, "txt");
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    // An insecure page has no clipboard but the old one, which copies what is selected.
    getSelection().selectAllChildren($("#lines"));
    if (!document.execCommand("copy")) return view.notice("The browser did not allow copying. The text is selected.");
    getSelection().removeAllRanges();
  }
  view.unsaved = false;
  const show = (icon, label) => {
    $("#copy use").setAttribute("href", `#i-${icon}`);
    $("#copy span").textContent = label;
  };
  show("done", "Copied");
  setTimeout(show, COPIED_MS, "copy", "Copy");
}

function download(format) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([render(view.segments, format)], { type: "application/octet-stream" }));
  link.download = `${fileName?.replace(/\.\w+$/, "") || "transcript"}.${format}`;
  link.click();
  setTimeout(URL.revokeObjectURL, 60000, link.href);
  view.unsaved = false;
}

/** Read a stored value, or with `value` write it. A browser may forbid both. */
function stored(storage, name, value) {
  try {
    return value === undefined ? window[storage].getItem(`whisper-live.${name}`) : window[storage].setItem(`whisper-live.${name}`, value);
  } catch {
    return null;
  }
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");

function showTheme(theme) {
  document.documentElement.dataset.theme = theme || "";
  $("#theme").setAttribute("aria-pressed", theme ? theme === "dark" : prefersDark.matches);
  view.meter.draw();
}

$("#main").onclick = () => (take ? take.stop() : startLive(microphone));
$("#share").onclick = () => startLive(tab);
$("#share").hidden = isSecureContext && !navigator.mediaDevices.getDisplayMedia;
$("#open").onclick = () => $("#file").click();
$("#file").onchange = ({ target }) => {
  if (target.files.length) startFile(target.files[0]);
  target.value = "";
};

$("#language").value = stored("localStorage", "language") ?? "";
$("#language").onchange = () => {
  stored("localStorage", "language", $("#language").value);
  take?.rechoose();
};
$("#translate").onchange = () => take?.rechoose();
$("#key").value = stored("sessionStorage", "key") ?? "";
$("#key").oninput = () => stored("sessionStorage", "key", $("#key").value);

showTheme(stored("localStorage", "theme"));
prefersDark.onchange = () => showTheme(document.documentElement.dataset.theme);
$("#theme").onclick = () => {
  const dark = $("#theme").getAttribute("aria-pressed") !== "true";
  const theme = dark === prefersDark.matches ? "" : dark ? "dark" : "light"; // Back at the system's, it follows that.
  stored("localStorage", "theme", theme);
  showTheme(theme);
};

$("#copy").onclick = copy;
for (const button of $$("[data-format]")) button.onclick = () => download(button.dataset.format);
$("#clear").onclick = () => clear() && $("#main").focus();
$("#large").onclick = () => $("#captions").showModal();
$("#captions button").onclick = () => $("#captions").close();
$("#notice button").onclick = () => view.notice("");

addEventListener("dragover", (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.add("dropping");
});
addEventListener("dragleave", (event) => event.relatedTarget || document.body.classList.remove("dropping"));
addEventListener("drop", (event) => {
  document.body.classList.remove("dropping");
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  startFile(event.dataTransfer.files[0]);
});
addEventListener("beforeunload", (event) => take && event.preventDefault());

if (!isSecureContext) view.notice(INSECURE);
