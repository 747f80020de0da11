// The speakers of a transcript: their numbers, colours and the names that the user gives them.

import { element } from "./dom.js";
import { speakerName, speakerNumber } from "./subtitles.js";

/** The label of a meeting's first channel, which is the microphone. */
export const ME = "Me";
/** The label of a meeting's second channel, where its speaker is not known. */
const OTHERS = "Others";
const COLOURS = 8;
const NAME_CHARACTERS = 30;

export class Speakers {
  /** The server's voiceprints, with which a later connection keeps the labels. They are never stored. */
  state = "";
  /** The user's name for each label that has one. */
  names;
  /** It is added to the numbers in the server's labels. */
  firstNumber;
  /** How many channels the audio of `state` had. */
  #channels = 1;

  /** The voices of stored `segments` are no longer known, so new speakers are numbered after theirs. */
  constructor(names = [], segments = []) {
    this.names = new Map(names);
    this.firstNumber = nextNumber(segments);
  }

  /** The server keeps voices by channel, so between a meeting and another source they are no longer known. */
  useChannels(channels, segments) {
    if (channels !== this.#channels) [this.state, this.firstNumber, this.#channels] = ["", nextNumber(segments), channels];
  }

  /** Returns a segment from the server with the label that it has in this transcript. */
  labelled(segment) {
    if (segment.channel === 0) return { ...segment, speaker: ME };
    if (segment.channel === 1 && !segment.speaker) return { ...segment, speaker: OTHERS };
    const number = speakerNumber(segment.speaker) + this.firstNumber;
    return Number.isNaN(number) ? segment : { ...segment, speaker: `SPEAKER_${String(number).padStart(2, "0")}` };
  }

  name(label) {
    return this.names.get(label) ?? speakerName(label);
  }

  /** Labels with one name have one colour. */
  colour(label) {
    const name = this.name(label);
    if (name === this.name(ME)) return COLOURS - 1;
    const numbers = [...this.names].filter(([, other]) => other === name).map(([other]) => speakerNumber(other));
    const unnamed = Number(name.match(/^Speaker (\d+)$/)?.[1]) - 1;
    return ((unnamed >= 0 ? unnamed : Math.min(...numbers)) % COLOURS) || 0;
  }

  /** Renames every label that has this one's name. An empty name brings their numbers back. */
  rename(label, name, segments) {
    const before = this.name(label);
    for (const other of new Set(segments.map(({ speaker }) => speaker))) {
      if (this.name(other) !== before) continue;
      if (name) this.names.set(other, name);
      else this.names.delete(other);
    }
  }
}

function nextNumber(segments) {
  return segments.reduce((next, { speaker }) => Math.max(next, speakerNumber(speaker) + 1 || 0), 0);
}

/** Puts a text field in the button's place. Resolves to the new name, or to null if it is unchanged or cancelled. */
export function askForName(button) {
  const before = button.textContent;
  const field = element("input", { type: "text", className: "speaker", value: before, maxLength: NAME_CHARACTERS });
  field.ariaLabel = `New name for ${before}`;
  button.hidden = true;
  button.after(field);
  field.focus();
  field.select();
  return new Promise((resolve) => {
    function finish(name) {
      field.onblur = null;
      field.remove();
      button.hidden = false;
      resolve(name.trim() === before ? null : name.trim());
    }
    field.onblur = () => finish(field.value);
    field.onkeydown = (event) => {
      if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
      event.preventDefault();
      finish(event.key === "Enter" ? field.value : before);
      button.focus();
    };
  });
}
