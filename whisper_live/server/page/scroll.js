// Scrolls a transcript: it follows the newest text, or keeps the place to which the reader has scrolled.

/** A position this near the end counts as the end. */
const AT_END_WITHIN_PX = 24;

/** Keeps the end of a scrolling element in view until the reader scrolls up. `button` then leads back to the end. */
export class AutoScroll {
  #scroller;
  #lines;
  #button;
  #sizeAtUpdate;
  /** The `line` at the top of the view, the `share` of its height that is above that, and its `layout` at the time. */
  #place = null;

  /** `scroller` must be positioned, and `lines` is its child that holds the lines. */
  constructor(scroller, lines, button) {
    this.#scroller = scroller;
    this.#lines = lines;
    this.#button = button;
    let top = 0;
    scroller.onscroll = () => {
      // A change of layout also moves the position, but only the reader's own scrolling counts.
      if (this.#size === this.#sizeAtUpdate) {
        if (this.#atEnd) button.hidden = true;
        else if (scroller.scrollTop < top) button.hidden = false;
        if (!this.#placeHasMoved) this.#notePlace();
      }
      top = scroller.scrollTop;
    };
    button.onclick = () => {
      this.resume();
      scroller.focus();
    };
    const observer = new ResizeObserver(() => this.update());
    for (const node of [scroller, ...scroller.children]) observer.observe(node);
  }

  /** Call this after the content has changed. */
  update() {
    this.#sizeAtUpdate = this.#size;
    if (this.#button.hidden) {
      this.#scroller.scrollTop = this.#scroller.scrollHeight;
      return;
    }
    if (this.#placeHasMoved) {
      const { line, share } = this.#place;
      this.#scroller.scrollTop = line.offsetTop + share * line.offsetHeight;
      this.#place.layout = layoutOf(line);
    }
    if (this.#atEnd) this.#button.hidden = true;
  }

  resume() {
    this.#button.hidden = true;
    this.update();
  }

  isInView(node) {
    const [view, { top, bottom }] = [this.#scroller.getBoundingClientRect(), node.getBoundingClientRect()];
    return top >= view.top && bottom <= view.bottom;
  }

  /** Scrolls a node to the upper part of the view, unless it is in view. */
  reveal(node) {
    if (this.isInView(node)) return;
    const view = this.#scroller.getBoundingClientRect();
    this.#scroller.scrollTop += node.getBoundingClientRect().top - view.top - view.height / 4;
    this.#button.hidden = this.#atEnd;
    this.#notePlace();
  }

  get #size() {
    return `${this.#scroller.scrollHeight} ${this.#scroller.clientHeight}`;
  }

  get #atEnd() {
    const { scrollHeight, scrollTop, clientHeight } = this.#scroller;
    return scrollHeight - scrollTop - clientHeight < AT_END_WITHIN_PX;
  }

  get #placeHasMoved() {
    return this.#place?.line.isConnected && layoutOf(this.#place.line) !== this.#place.layout;
  }

  #notePlace() {
    const { scrollTop } = this.#scroller;
    const line = this.#button.hidden ? null : [...this.#lines.children].find((one) => one.offsetTop + one.offsetHeight > scrollTop);
    this.#place = line && { line, share: (scrollTop - line.offsetTop) / (line.offsetHeight || 1), layout: layoutOf(line) };
  }
}

function layoutOf({ offsetTop, offsetHeight }) {
  return `${offsetTop} ${offsetHeight}`;
}
