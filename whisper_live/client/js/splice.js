// Keeps a partial's committed text when a new connection transcribes the same audio again.
// This is a copy of protocols/splice.py, which explains the method. A test holds the two equal.

const UNSPACED_LANGUAGES = ["zh", "ja", "th", "lo", "my", "yue", "km", "bo"];

/** Segments are as in the native protocol, with numbers for times. `committed` counts code points. */
export class Splice {
  /** The latest partial that the reader has seen. */
  shown;
  /** The new finals so far, if they end within the committed text. */
  #held = [];
  /** The language of the last committed words. */
  #language;
  /** How much of the committed text is from the earlier connection. */
  #earlierLength;
  /** Once the new connection has committed more: how much longer the shown text is than its own. */
  #shift = NaN;

  constructor(shown) {
    this.shown = shown;
    this.#language = textLanguage(shown);
    this.#earlierLength = shown.committed;
  }

  /** Returns the partial to show in place of `next`. */
  partial(next) {
    const heard = joined([...this.#held, next]);
    const [spliced, rest] = Number.isNaN(this.#shift) ? this.#spliced(heard) : this.#continued(heard);
    if (!rest) return this.shown; // Until the new text passes the committed words, the old guess is the better one.
    const committed = Math.max(this.shown.committed, (next.committed ?? 0) + length(spliced.text) - length(next.text));
    if (committed > this.shown.committed) [this.#language, this.#shift] = [textLanguage(heard), length(spliced.text) - length(heard.text)];
    return (this.shown = { ...spliced, committed, completed: false });
  }

  /** Returns the finals to report in place of `next`, one for each turn, or none if the next is needed as well. */
  final(next) {
    this.#held.push(next);
    const heard = joined(this.#held);
    const committed = length(heard.text) + this.#shift;
    // With speakers, several finals complete one partial. The later ones need no splice, and keep their labels.
    if (this.#earlierLength <= committed && committed < this.shown.committed) this.shown = { ...this.shown, end: heard.end, committed };
    const isShort = heard.end < this.shown.end && this.#split(heard.text).length < this.#split(this.#committed).length;
    return isShort ? [] : this.#turns(heard);
  }

  /** Returns the committed text as finals, because the new connection has passed its audio without covering it. */
  unconfirmedFinals() {
    return this.#turns(this.#held.length ? joined(this.#held) : { ...this.shown, text: "", words: undefined, completed: true });
  }

  get #committed() {
    return committedText(this.shown);
  }

  /** Returns `heard` with the committed text at its start, and the part of its own text that follows that. */
  #spliced(heard) {
    const [committed, start] = [this.#committed, Math.min(heard.start, this.shown.start)];
    if (heard.text.startsWith(committed)) return [{ ...heard, start }, heard.text.slice(committed.length)];
    const timed = heard.words?.length ? heard.words : undefined;
    const words = timed?.map(({ word }) => word) ?? this.#split(heard.text);
    const count = this.#countRepeated(words, textLanguage(heard));
    const rest = words.slice(count).join("");
    const retimed = timed && [...this.#timed(committed, timed.slice(0, count), { ...heard, start, end: timed[0].start }), ...timed.slice(count)];
    return [{ ...heard, start, text: committed + rest, words: retimed }, rest];
  }

  /** The same once `#shift` is known. The new connection's committed text stays too, and aligning again could move it. */
  #continued(heard) {
    const rest = [...heard.text].slice(this.shown.committed - this.#shift).join("");
    return [{ ...heard, start: Math.min(heard.start, this.shown.start), text: this.#committed + rest, words: undefined }, rest];
  }

  /** Splices `whole`, which joins the new finals, and cuts it where their speaker changes. */
  #turns(whole) {
    const [spliced, kept] = this.#spliced(whole);
    const firsts = this.#held.flatMap(({ speaker }, at) => (at && speaker === this.#held[at - 1].speaker ? [] : [at]));
    const heard = firsts.map((first, at) => joined(this.#held.slice(first, firsts[at + 1])));
    if (heard.length < 2) return [spliced];
    let rest = spliced.text;
    const turns = heard.flatMap((turn, at) => {
      const later = heard.slice(at + 1).map(({ text }) => text).join("");
      let text = rest.slice(0, rest.length - later.length);
      if (later.length > kept.length && rest !== turn.text + later) {
        text = this.#share(rest.slice(0, rest.length - kept.length), turn.text, later.slice(0, later.length - kept.length));
      }
      rest = rest.slice(text.length);
      if (text === turn.text) return [turn];
      return text ? [{ ...turn, text, words: turn.words && this.#timed(text, turn.words, turn) }] : [];
    });
    turns[0].start = spliced.start;
    turns[turns.length - 1].end = spliced.end;
    return turns;
  }

  /** The first words of `committed`, which stand for `turn`, whereas the others stand for `later`. */
  #share(committed, turn, later) {
    const before = distances([...turn], [...committed]);
    const after = distances([...later].reverse(), [...committed].reverse()).reverse();
    const misfit = (text) => before[length(text)] + after[length(text)];
    let [best, text] = ["", ""];
    for (const word of this.#split(committed)) if (misfit((text += word)) < misfit(best)) best = text;
    return best;
  }

  /** How many of the leading words stand for the committed text. The old guess at the next word is a hint. */
  #countRepeated(words, language) {
    const [old, heard] = [this.#split(this.#committed).map(plain), words.map(plain)];
    const following = this.#split(this.shown.text.slice(this.#committed.length)).map(plain)[0];
    const [wordDistances, letterDistances] = [distances(old, heard), distances([...old.join("")], [...heard.join("")])];
    const misfit = (count) => [
      wordDistances[count] - Number(following !== undefined && heard[count] === following),
      letterDistances[length(heard.slice(0, count).join(""))],
      Math.abs(count - old.length),
    ];
    const misfits = wordDistances.map((_, count) => misfit(count));
    const count = misfits.indexOf(misfits.toSorted((a, b) => a[0] - b[0] || a[1] - b[1] || a[2] - b[2])[0]);
    // Texts in two languages cannot be aligned, and dropping words by a guess would lose them.
    return language !== this.#language && 2 * wordDistances[count] > old.length ? 0 : count;
  }

  /** The words of `text`, with the times of those that they replace, or else sharing the segment's evenly. */
  #timed(text, replaced, segment) {
    const texts = this.#split(text);
    if (texts.length === replaced.length) return replaced.map((word, at) => ({ ...word, word: texts[at] }));
    const [{ start }, { end }] = [replaced[0] ?? segment, replaced.at(-1) ?? segment];
    const edge = (at) => Math.min(end, start + ((end - start) * at) / texts.length);
    return texts.map((word, at) => ({ word, start: edge(at), end: edge(at + 1), speaker: segment.speaker }));
  }

  /** Words, or characters in a language without spaces. They add up to the text. */
  #split(text) {
    const unspaced = UNSPACED_LANGUAGES.includes(textLanguage(this.shown));
    return text.match(unspaced ? /[^\p{L}\p{N}_]*[\p{L}\p{N}_][^\p{L}\p{N}_\s]*|[^\p{L}\p{N}_]+/gu : /\s*\S+|\s+/g) ?? [];
  }
}

export function committedText({ text, committed = 0 }) {
  return [...text].slice(0, committed).join("");
}

/** A `translated` segment's own `language` is that of the speech. */
export function textLanguage({ translated = false, language = undefined }) {
  return translated ? "en" : language;
}

function joined(segments) {
  const [first, { end, speaker }] = [segments[0], segments.at(-1)];
  const words = first.words && segments.flatMap((segment) => segment.words ?? []);
  return { ...first, text: segments.map(({ text }) => text).join(""), end, words, speaker };
}

/** Returns the edit distance from `old` to each prefix of `heard`, beginning with the empty one. */
function distances(old, heard) {
  let row = Array.from({ length: heard.length + 1 }, (_, count) => count);
  for (const item of old) {
    const next = [row[0] + 1];
    heard.forEach((other, at) => next.push(Math.min(next[at] + 1, row[at + 1] + 1, row[at] + Number(item !== other))));
    row = next;
  }
  return row;
}

/** Going through upper case folds ß to ss, as Python does. */
function plain(word) {
  return word.toUpperCase().toLowerCase().replace(/[^\p{L}\p{M}\p{N}]/gu, "");
}

function length(text) {
  return [...text].length;
}
