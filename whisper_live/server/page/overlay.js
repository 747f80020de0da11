// Roll-up captions over a video. Only committed text is shown, so a word never changes or moves within its line.

import { $, element } from "./dom.js";
import { columns, pieces } from "./subtitles.js";

const LINE_COLUMNS = 42;
const CLEAR_AFTER_MS = 6000;
/** The least time between two new lines, so that a burst of text can be read. It is halved when text piles up. */
const LINE_MS = 1200;
const BACKLOG_WORDS = 25;

export class Overlay {
  #box = $("#overlay");
  #waiting = [];
  /** The number of characters of the current segment that were taken already. */
  #taken = 0;
  #lineStartedAt = -Infinity;
  #timer;

  constructor() {
    document.documentElement.classList.add("overlay");
    this.#box.hidden = false;
  }

  final({ text }, isPast) {
    if (!isPast) this.#take([...text]);
    this.#taken = 0;
  }

  partial({ text, committed = 0 }) {
    if (text) this.#take([...text].slice(0, committed));
    else this.#taken = 0;
  }

  #take(characters) {
    const text = characters.slice(this.#taken).join("");
    this.#taken = Math.max(this.#taken, characters.length);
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
