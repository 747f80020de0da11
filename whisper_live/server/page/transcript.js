// The transcript: its segments, their lines on the page, the user's corrections, and the stored copy.

import { markdown, table } from "./documents.js";
import { $, $$, element, partialNodes } from "./dom.js";
import { AutoScroll } from "./scroll.js";
import { askForName, Speakers } from "./speakers.js";
import { textLanguage } from "../client.js";
import { TranscriptStore } from "./storage.js";
import { clockTime, pieces, render } from "./subtitles.js";
import { showFact, showNotice } from "./view.js";

/** Large type shows between this many segments and twice as many. */
const LARGE_TYPE_SEGMENTS = 24;
/** A word counts as doubtful if the model gave it a lower probability than this. */
const DOUBTFUL_BELOW = 0.5;

export class Transcript {
  segments = [];
  /** The `name` and `size` of the file that the text came from, its `choices`, and whether it is `complete`, or null. */
  file = null;
  /** Whether live text lacks its last words. It is true while they come, so that it stays so if the tab is closed. */
  cutOff = false;
  /** Whether there is text that was neither copied nor downloaded. */
  unsaved = false;
  speakers = new Speakers();
  scroll = new AutoScroll($("#scroller"), $("#lines"), $("#latest"));
  /** The day of the first text, as YYYY-MM-DD. It is empty for a transcript that was stored without one. */
  #date = "";
  #partials = [];
  #correcting = false;
  #store = new TranscriptStore(() =>
    showNotice("This browser cannot keep the transcript. Copy or download it before you leave the page."),
  );

  constructor() {
    const indexOf = (node) => Number(node.closest(".line").dataset.index);
    $("#lines").oninput = ({ target }) => target.isContentEditable && this.#correct(indexOf(target), target.textContent);
    $("#lines").addEventListener("click", ({ target }) => target.matches("button.speaker") && this.#rename(target, indexOf(target)));
    $("#lines").onkeydown = (event) => {
      if (event.key !== "Enter" || event.isComposing || !event.target.isContentEditable) return;
      event.preventDefault();
      $("#scroller").focus();
    };
  }

  get endSeconds() {
    return this.segments.reduce((latest, { end }) => Math.max(latest, end), 0);
  }

  get title() {
    return this.file?.name.replace(/\.\w+$/, "") || (this.segments.some(({ channel }) => channel >= 0) ? "Meeting" : "Transcript");
  }

  /** Whether leaving the page would lose text. */
  get atRisk() {
    return this.unsaved && (this.#store.failed || this.#store.endsWithTab);
  }

  get correcting() {
    return this.#correcting;
  }

  set correcting(on) {
    this.#correcting = on;
    $("#correct").ariaPressed = on;
    $("#lines").classList.toggle("correcting", on);
    // The lines are built anew, which a screen reader should not read out.
    $("#lines").ariaLive = on ? "off" : "polite";
    $("#lines").replaceChildren(...this.segments.map((segment, index) => this.#line(segment, index)));
  }

  /** The content of a "txt", "srt", "vtt", "md" or "csv" file, with the user's corrections and names. */
  render(format) {
    // A line that the user has emptied must not take the speaker's name, which is written only at a change.
    const spoken = this.segments.filter(({ text }) => text.trim());
    const named = spoken.map((segment) => ({ ...segment, speaker: this.speakers.name(segment.speaker) }));
    if (format === "md") return markdown(named, { title: this.title, date: this.#date });
    return format === "csv" ? table(named) : render(named, format);
  }

  /** Shows the stored transcript, if there is one. */
  async restore() {
    const { summary, segments } = (await this.#store.restore()) ?? {};
    if (!summary) return;
    ({ file: this.file, unsaved: this.unsaved, date: this.#date = "" } = summary);
    this.#partials = [summary.partial, ...(summary.otherPartials ?? [])].filter(Boolean);
    this.cutOff = summary.cutOff ?? Boolean(summary.partial);
    this.segments = segments;
    this.speakers = new Speakers(summary.names, segments);
    this.correcting = false;
    this.add(this.#partials);
  }

  add(finals, partials = []) {
    const first = this.segments.length;
    const changed = finals.length > 0 || JSON.stringify(partials) !== JSON.stringify(this.#partials);
    if (!first && changed) this.#date ||= today();
    this.segments.push(...finals);
    this.unsaved ||= finals.length > 0;
    this.cutOff ||= changed && !this.file;
    this.#partials = partials;
    $("#lines").append(...finals.map((segment, at) => this.#line(segment, first + at)));
    if (changed) this.#save(first, this.segments.length);
    this.#refresh();
  }

  /** Starts a recording. Corrections end if the text `willBeReplaced`, since they would be lost unasked. */
  begin(willBeReplaced) {
    if (willBeReplaced && this.correcting) this.correcting = false;
    this.#refresh();
    $("#correct").disabled ||= willBeReplaced;
  }

  /** Ends a recording. A partial that the server never completed is kept, since no better text will come. */
  finish() {
    this.add(this.#partials);
    if (this.segments.length) this.#save();
  }

  markSaved() {
    this.unsaved = false;
    this.#save();
  }

  /** Returns how many closed tabs have left a transcript that was neither copied nor downloaded. */
  async countUnsavedOthers() {
    return (await this.#store.leftBehind()).filter(({ unsaved }) => unsaved).length;
  }

  discardOthers() {
    this.#store.discardOthers();
  }

  discard() {
    this.#store.discard();
    this.segments = [];
    this.speakers = new Speakers();
    [this.file, this.#partials, this.#date] = [null, [], ""];
    this.unsaved = this.cutOff = this.correcting = false;
    this.scroll.resume();
    this.#refresh();
  }

  /** Stores the summary, and the segments from position `first` to before `after`. */
  #save(first = 0, after = 0) {
    const { file, unsaved, cutOff } = this;
    const [partial = null, ...otherPartials] = this.#partials;
    const summary = { file, unsaved, cutOff, partial, otherPartials, date: this.#date, names: [...this.speakers.names] };
    this.#store.save(summary, this.segments, first, after);
  }

  async #rename(button, index) {
    const name = await askForName(button);
    if (name === null) return;
    this.speakers.rename(this.segments[index].speaker, name, this.segments);
    this.unsaved = true;
    this.#save();
    [...$("#lines").children].forEach((node, at) => this.#showSpeaker(node, at));
  }

  /** Colours a line, and names its speaker if the line before has another. */
  #showSpeaker(node, index) {
    const { speaker } = this.segments[index];
    if (!speaker) return;
    const name = this.speakers.name(speaker);
    const button = node.querySelector("button.speaker") ?? element("button", { className: "speaker", title: "Rename", dir: "auto" });
    button.textContent = name;
    button.hidden = name === this.speakers.name(this.segments[index - 1]?.speaker);
    if (!button.parentNode) node.prepend(button);
    node.dataset.colour = this.speakers.colour(speaker);
  }

  #correct(index, typed) {
    const segment = this.segments[index];
    const text = segment.text.match(/^ ?/)[0] + typed.replace(/\s+/g, " ").trim();
    this.segments[index] = { ...segment, text, words: retimed(pieces(segment), text, segment) };
    this.unsaved = true;
    this.#save(index, index + 1);
  }

  #refresh() {
    const partials = this.#partials;
    $("#partial").replaceChildren(...partials.map((partial) => line(partial, timeOf(partial), partialNodes(partial))));
    $("#cut-off").textContent = this.#incompleteness();
    this.scroll.update();

    // Old captions are dropped many at a time, because the remaining lines wrap differently each time.
    const first = Math.max(0, Math.floor(this.segments.length / LARGE_TYPE_SEGMENTS) - 1) * LARGE_TYPE_SEGMENTS;
    const recent = this.segments.slice(first).map(({ text }) => text);
    $("#captions .words").replaceChildren(...recent, ...partials.flatMap(partialNodes));
    const code = (partials[0] ?? this.segments.at(-1))?.language ?? "";
    showFact("heard", code && ($(`#language [value="${CSS.escape(code)}"]`)?.text ?? code));
    showFact("name", this.file?.name ?? "");
    for (const button of $$("#copy, #correct, [data-format], #clear")) button.disabled = !this.segments.length;
    $("#clear").disabled ||= document.body.dataset.state !== "idle";
  }

  /** Returns the remark under a text that stops short, or nothing. */
  #incompleteness() {
    if (!this.segments.length || document.body.dataset.state !== "idle") return "";
    const opening = `This text is incomplete: it ends at ${clockTime(this.endSeconds)}`;
    if (this.file) return this.file.complete ? "" : `${opening}. Open ${this.file.name} again for the rest.`;
    return this.cutOff ? `${opening}, where listening was cut off.` : "";
  }

  /** In a file's line, the time and each word have a `data-start`, from which the player plays when it is clicked. */
  #line(segment, index) {
    let time = timeOf(segment);
    if (this.file) {
      const label = clockTime(segment.start);
      time = withStart(element("button", { className: "time", ariaLabel: `Play from ${label}` }, label), segment);
    }
    const node = line(segment, time, textNodes(segment, this.file && !this.#correcting));
    node.dataset.index = index;
    this.#showSpeaker(node, index);
    if (this.#correcting) {
      const ariaLabel = `Text at ${clockTime(segment.start)}`;
      Object.assign(node.lastChild, { contentEditable: "plaintext-only", role: "textbox", ariaLabel });
    }
    return node;
  }
}

function line(segment, time, content) {
  const text = element("p", { dir: "auto", lang: textLanguage(segment) ?? "" }, ...content);
  return element("div", { className: "line" }, time, text);
}

function today() {
  const now = new Date();
  return new Date(now - now.getTimezoneOffset() * 60000).toISOString().slice(0, 10);
}

function timeOf({ start }) {
  return element("time", { className: "time", ariaHidden: "true" }, clockTime(start));
}

/** A word gets an element of its own if it is doubtful, or if a click is to play from it. */
function textNodes(segment, isPlayable) {
  const isDoubtful = ({ probability }) => probability < DOUBTFUL_BELOW;
  if (!isPlayable && !segment.words?.some(isDoubtful)) return [segment.text.trim()];
  return pieces(segment).flatMap((word, at) => {
    const [space, text] = [at || isPlayable ? word.text.match(/^ ?/)[0] : "", word.text.trimStart()];
    if (!isPlayable && !isDoubtful(word)) return [space + text];
    const node = element("span", isDoubtful(word) ? { className: "doubtful" } : {}, text);
    return [space, isPlayable ? withStart(node, word) : node];
  });
}

function withStart(node, { start }) {
  node.dataset.start = start;
  return node;
}

/**
 * Returns words with times for a corrected text. The words before and after the change keep their times and
 * probabilities, and the changed text takes the times of the words that it replaces.
 * This runs at each keystroke, so there is only one change.
 */
function retimed(words, text, segment) {
  const [before, replaced, after] = [[], [...words], []];
  let rest = text;
  const startsWithWhole = (word) => rest.startsWith(word) && !/^[\p{Ll}\p{P}]/u.test(rest.slice(word.length));
  while (replaced.length > 1 && startsWithWhole(replaced[0].text)) {
    rest = rest.slice(replaced[0].text.length);
    before.push(replaced.shift());
  }
  while (replaced.length > 1 && rest.endsWith(replaced.at(-1).text)) {
    rest = rest.slice(0, rest.length - replaced.at(-1).text.length);
    after.unshift(replaced.pop());
  }
  const changed = { text: rest, start: (replaced[0] ?? segment).start, end: (replaced.at(-1) ?? segment).end };
  return [...before, changed, ...after].map(({ text, ...rest }) => ({ word: text, ...rest }));
}
