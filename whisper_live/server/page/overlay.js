// Roll-up captions over a video. Only committed text is shown, so a word never changes or moves within its line.

import { columns } from "./breaks.js";
import { $, element } from "./dom.js";
import { committedText, Splice } from "../client.js";
import { pieces } from "./subtitles.js";

/** The width of a line, as in subtitles. */
const LINE_COLUMNS = 42;
/** The lines are removed after this long without a new word. */
const CLEAR_AFTER_MS = 6000;
/** The least time between two new lines, so that a burst of text can be read. It is halved when text piles up. */
const LINE_MS = 1200;
/** Text counts as piled up when more words than this are waiting. */
const BACKLOG_WORDS = 25;

export class Overlay {
  #box = $("#overlay");
  #waiting = [];
  /** For each channel, the partial whose committed text is shown or waiting, with only that text. */
  #taken = new Map();
  #lineStartedAt = -Infinity;
  #timer;

  constructor() {
    document.documentElement.classList.add("overlay");
    this.#box.hidden = false;
  }

  /** `isPast` says that the speech is too old to be shown as live. */
  final(segment, { isPast }) {
    const rest = this.#untaken(segment, segment.text);
    const taken = this.#taken.get(segment.channel);
    // With speakers, one partial may be completed as several finals, each of which uses up a part of its text.
    if (taken?.text.startsWith(segment.text)) taken.text = taken.text.slice(segment.text.length);
    else this.#taken.delete(segment.channel);
    if (!isPast) this.#show(rest);
  }

  partials(...segments) {
    for (const segment of segments) {
      const text = committedText(segment);
      const rest = this.#untaken(segment, text);
      if (rest) this.#taken.set(segment.channel, { ...segment, text });
      this.#show(rest);
    }
  }

  clear() {
    this.#waiting = [];
    this.#taken.clear();
    this.#box.replaceChildren();
  }

  /** Returns the part of a segment's committed `text` that has not been taken yet. */
  #untaken(segment, text) {
    const taken = this.#taken.get(segment.channel);
    if (!taken?.text) return text;
    if (taken.text.startsWith(text)) return "";
    if (text.startsWith(taken.text)) return text.slice(taken.text.length);
    // The server has restarted, and has not been told which words were committed.
    if (segment.start >= taken.end || segment.end <= taken.start) return text;
    const splice = new Splice({ ...taken, committed: [...taken.text].length });
    return splice.partial({ ...segment, text }).text.slice(taken.text.length);
  }

  #show(text) {
    if (!text) return;
    this.#waiting.push(...pieces({ text, start: 0, end: 0 }).map((piece) => piece.text));
    this.#write();
  }

  #write() {
    clearTimeout(this.#timer);
    for (; this.#waiting.length; this.#waiting.shift()) {
      const [word, line] = [this.#waiting[0], this.#box.lastChild?.firstChild];
      if (line && (columns(line.textContent + word) <= LINE_COLUMNS || /^\p{P}+$/u.test(word))) {
        line.textContent += word;
        continue;
      }
      const lineMs = this.#waiting.length > BACKLOG_WORDS ? LINE_MS / 2 : LINE_MS;
      const waitMs = this.#box.childElementCount < 2 ? 0 : this.#lineStartedAt + lineMs - performance.now();
      if (waitMs > 0) return void (this.#timer = setTimeout(() => this.#write(), waitMs));
      if (this.#box.childElementCount > 2) this.#box.firstChild.remove();
      this.#box.offsetHeight; // Reading it applies the removal, so that the next line's transition starts from there.
      this.#box.append(element("p", { dir: "auto" }, element("span", {}, word.trimStart())));
      this.#lineStartedAt = performance.now();
    }
    this.#timer = setTimeout(() => this.#box.replaceChildren(), CLEAR_AFTER_MS);
  }
}
