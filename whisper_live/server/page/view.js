// All that is shown. Text from the server only ever becomes text nodes.

import { clockTime } from "./subtitles.js";
import { Meter } from "./meter.js";

const LAG_SAMPLES = 7;
const CAPTION_SEGMENTS = 24;
const FOLLOW_WITHIN_PX = 24;

export const $ = (selector) => document.querySelector(selector);
export const $$ = (selector) => [...document.querySelectorAll(selector)];

export class View {
  segments = [];
  seconds = 0;
  /** Whether there is text that was neither copied nor downloaded. */
  unsaved = false;
  meter = new Meter($("#meter"));
  #partial = null;
  #lags = [];
  #following = true;

  constructor() {
    // The newest text stays in sight, unless the reader has scrolled up. A change of layout is no such wish.
    const scroller = $("#scroller");
    let top = 0;
    scroller.onscroll = () => {
      const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < FOLLOW_WITHIN_PX;
      this.#following = atEnd || (this.#following && scroller.scrollTop >= top);
      top = scroller.scrollTop;
    };
    new ResizeObserver(() => this.#follow()).observe(scroller);
  }

  /** `kind` is idle, waiting, live or working. */
  state(kind, text) {
    document.body.dataset.state = kind;
    for (const label of $$(".state")) if (label.textContent !== text) label.textContent = text;
  }

  begin(isFile) {
    this.#button("stop", isFile ? "Cancel" : "Stop");
    this.#enable(false, isFile);
    this.state("waiting", isFile ? "Uploading" : "Connecting");
    $("#progress").value = 0;
  }

  stopping() {
    this.#button("close", "Discard the rest");
    if (document.body.dataset.state === "live") this.state("working", "Finishing");
  }

  idle() {
    this.#button("mic", "Start microphone");
    this.#enable(true, false);
    this.state("idle", "Ready");
    // If the server never completed it, this is still the best text there is.
    this.text(this.#partial ? [this.#partial] : [], null);
    this.#lags = [];
    this.fact("lag", "");
    this.meter.clear();
  }

  clear() {
    this.segments = [];
    this.unsaved = false;
    $("#lines").replaceChildren();
    for (const name of ["heard", "model", "name"]) this.fact(name, "");
    this.clock(0);
    this.text([], null);
  }

  notice(text) {
    $("#notice").hidden = !text;
    $("#notice p").textContent = text;
    if (text) $("#captions").close();
  }

  fact(name, value) {
    $(`#${name}`).textContent = value;
    $(`#${name}`).parentElement.hidden = !value;
  }

  level(block) {
    this.meter.add(block);
  }

  clock(seconds) {
    this.seconds = seconds;
    $("#clock").textContent = clockTime(seconds);
  }

  progress(share) {
    $("#progress").value = Number.isFinite(share) ? share : 0;
  }

  lag(seconds) {
    this.#lags = [Math.max(0, seconds), ...this.#lags].slice(0, LAG_SAMPLES);
    const median = this.#lags.toSorted((a, b) => a - b)[this.#lags.length >> 1];
    this.fact("lag", `${median.toFixed(median < 1 ? 2 : 1)} s`);
  }

  text(finals, partial) {
    this.segments.push(...finals);
    this.unsaved ||= finals.length > 0;
    this.#partial = partial;
    $("#lines").append(...finals.map((segment) => line(segment, [segment.text])));
    $("#partial").replaceChildren(...(partial ? [line(partial, halves(partial))] : []));
    this.#follow();

    // Old captions go many at a time, since the lines wrap anew whenever some do.
    const first = Math.max(0, Math.floor(this.segments.length / CAPTION_SEGMENTS) - 1) * CAPTION_SEGMENTS;
    const recent = this.segments.slice(first).map(({ text }) => text);
    $("#captions .words").replaceChildren(...recent, ...(partial ? halves(partial) : []));
    const code = (partial ?? finals.at(-1))?.language;
    if (code) this.fact("heard", $$("#language option").find(({ value }) => value === code)?.text ?? code);
    for (const button of $$("#copy, [data-format], #clear")) button.disabled = !this.segments.length;
    $("#clear").disabled ||= document.body.dataset.state !== "idle";
  }

  #follow() {
    if (this.#following) $("#scroller").scrollTop = $("#scroller").scrollHeight;
  }

  #button(icon, label) {
    $("#main use").setAttribute("href", `#i-${icon}`);
    $("#main span").textContent = label;
  }

  #enable(idle, isFile) {
    for (const control of $$("#share, #open, #clear")) control.disabled = !idle;
    for (const control of $$("#language, #translate")) control.disabled = isFile;
    $("#meter").hidden = isFile;
    $("#progress").hidden = !isFile;
  }
}

function line(segment, content) {
  const language = $("#translate").checked ? "en" : segment.language;
  const time = element("time", { ariaHidden: "true" }, clockTime(segment.start));
  return element("div", { className: "line" }, time, element("p", { dir: "auto", lang: language }, ...content));
}

function halves({ text, settled }) {
  const characters = [...text]; // The server counts code points.
  const unsettled = element("span", { className: "unsettled" }, characters.slice(settled).join(""));
  return [characters.slice(0, settled).join(""), unsettled];
}

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}
