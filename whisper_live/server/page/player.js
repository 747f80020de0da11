// Plays the transcribed file in the browser. A click on a word plays from there, and the spoken word is marked and kept in view.

import { $ } from "./dom.js";
import { showNotice } from "./view.js";

export class Player {
  #audio = $("#player");
  #marked = null;

  constructor(transcript) {
    $("#lines").onclick = ({ target }) => {
      if (!target.dataset.start || !(target.matches("button") || getSelection().isCollapsed)) return;
      if (!this.hasFile) return showNotice(`To hear it, open ${transcript.file.name} again. The text stays as it is.`);
      if (this.#audio.error) return showNotice("This browser cannot play this kind of file.");
      this.#audio.currentTime = Number(target.dataset.start);
      this.#audio.play().catch(() => {}); // It is rejected if the user pauses before the sound begins.
    };
    this.#audio.ontimeupdate = () => this.#mark(transcript, false);
    this.#audio.onplay = this.#audio.onseeked = () => this.#mark(transcript, true);
    this.#audio.onerror = () => (this.#audio.hidden = true);
  }

  get hasFile() {
    return this.#audio.hasAttribute("src");
  }

  open(file) {
    this.close();
    this.#audio.src = URL.createObjectURL(file);
    this.#audio.hidden = false;
  }

  close() {
    URL.revokeObjectURL(this.#audio.src);
    this.#audio.removeAttribute("src");
    this.#audio.load();
    this.#audio.hidden = true;
  }

  /** The text follows the sound until the reader scrolls away from it, and again from the next play or seek. */
  #mark({ segments, scroll }, mustFollow) {
    const follows = mustFollow || (!this.#audio.paused && (!this.#marked?.isConnected || scroll.isInView(this.#marked)));
    const now = this.#audio.currentTime + 0.001; // A seek may land a microsecond early.
    const line = $("#lines").children[segments.findLastIndex(({ start }) => start <= now)];
    const words = [...(line?.querySelectorAll("span") ?? [])];
    this.#marked?.classList.remove("playing");
    this.#marked = words.findLast(({ dataset }) => dataset.start <= now) ?? words[0];
    this.#marked?.classList.add("playing");
    if (follows && this.#marked) scroll.reveal(this.#marked);
  }
}
