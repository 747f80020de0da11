// Helpers for the speaker's page and the viewer's. Text from the server only ever becomes text nodes, never markup.

const AT_END_WITHIN_PX = 24;

export const $ = (selector) => document.querySelector(selector);
export const $$ = (selector) => [...document.querySelectorAll(selector)];

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** Shows the state of the connection. `kind` is idle, waiting, live or working. */
export function showState(kind, text) {
  document.body.dataset.state = kind;
  for (const label of $$(".state")) if (label.textContent !== text) label.textContent = text;
}

/** Returns a partial's committed text, and a dimmed element with the text that may still change. */
export function partialNodes({ text, committed = 0 }) {
  const characters = [...text]; // The server counts code points.
  const tentative = element("span", { className: "tentative" }, characters.slice(committed).join(""));
  return [characters.slice(0, committed).join(""), tentative];
}

/** Reads a setting from "localStorage" or "sessionStorage", or writes `value`. A browser may forbid both. */
export function setting(storage, name, value) {
  try {
    if (value !== undefined) window[storage].setItem(`whisper-live.${name}`, value);
    return window[storage].getItem(`whisper-live.${name}`) ?? "";
  } catch {
    return "";
  }
}

/** Keeps the end of a scrolling element in view until the reader scrolls up. `button` then leads back to the end. */
export class AutoScroll {
  #scroller;
  #button;
  #sizeAtUpdate;

  constructor(scroller, button) {
    this.#scroller = scroller;
    this.#button = button;
    let top = 0;
    scroller.onscroll = () => {
      // A change of layout also moves the position, but only the reader's own scrolling counts.
      if (this.#atEnd) button.hidden = true;
      else if (scroller.scrollTop < top && this.#size === this.#sizeAtUpdate) button.hidden = false;
      top = scroller.scrollTop;
    };
    button.onclick = () => {
      this.resume();
      scroller.focus();
    };
    const observer = new ResizeObserver(() => this.update());
    for (const node of [scroller, ...scroller.children]) observer.observe(node);
  }

  get #size() {
    return `${this.#scroller.scrollHeight} ${this.#scroller.clientHeight}`;
  }

  get #atEnd() {
    const { scrollHeight, scrollTop, clientHeight } = this.#scroller;
    return scrollHeight - scrollTop - clientHeight < AT_END_WITHIN_PX;
  }

  /** Call this after the content has changed. */
  update() {
    this.#sizeAtUpdate = this.#size;
    if (this.#button.hidden) this.#scroller.scrollTop = this.#scroller.scrollHeight;
    else if (this.#atEnd) this.#button.hidden = true;
  }

  resume() {
    this.#button.hidden = true;
    this.update();
  }
}
