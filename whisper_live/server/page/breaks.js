// Where a line of subtitles may break, and at what cost. This is a copy of transcripts/breaks.py, which explains the
// rules and the costs. A test holds the two equal.

// The server makes this module from transcripts/break_words.py.
import WORDS from "./break-words.js";

export const NEW_TURN = -0.1;
export const SENTENCE_END = 0;
const PAUSE = 0.2;
const CLAUSE_END = 0.3;
const BEFORE_CONJUNCTION = 0.6;
const BEFORE_PREPOSITION = 0.9;
const PLAIN = 1.5;
const MAYBE_IN_WORD = 3.5;
export const IN_PHRASE = 4;
export const BOUND = 15;
const IN_WORD = 40;

const WIDEST_PIECE_COLUMNS = 42;
const PAUSE_SECONDS = 0.5;
const FEWEST_KNOWN_WORDS = 0.2;
export const WIDE = /[\u1100-\u115f\u2e80-\u303e\u3041-\ud7a3\uf900-\ufaff\uff01-\uff60\u{20000}-\u{3fffd}\p{Emoji_Presentation}]/gu;
export const UNSPACED = /[\u0e00-\u109f\u1780-\u17ff\u2e80-\u3002\u3005-\u3007\u3041-\u30ff\u3400-\u9fff\uff01-\uff60\u{20000}-\u{3fffd}]/u;
const ENDS_SENTENCE = /[.?!…。？！\u061f\u06d4।]$/u;
const ENDS_CLAUSE = /[,;:—–、，；：\u060c\u061b]$/u;
const OPENERS = /^["'([„“«»¿¡「『]+/u;
const CLOSERS = /["')\]“”«»」』]+$/u;
const UNSPACED_RULES = WORDS.unspacedRules.map(([pattern, cost]) => [new RegExp(`^(?:${pattern})$`, "u"), cost]);

export function columns(text) {
  const visible = text.replace(/[\p{Mn}\p{Cf}]/gu, "");
  return [...visible].length + (visible.match(WIDE)?.length ?? 0);
}

/** The running total of `measure` before each item, and after the last. */
export function totals(items, measure) {
  let total = 0;
  return [0, ...items.map((item) => (total += measure(item)))];
}

/** Splits text wherever a line may break, and shares its time among the parts by their width. */
export function spread({ text, start, end }) {
  const texts = [];
  for (const character of text) {
    texts.push(texts.length && !mayBreak(texts.at(-1), character) ? texts.pop() + character : character);
  }
  const edges = totals(texts, columns);
  const time = (at) => start + ((end - start) * edges[at]) / Math.max(edges.at(-1), 1);
  return texts.map((text, at) => ({ text, start: time(at), end: time(at + 1) }));
}

function mayBreak(before, character) {
  if (character === " ") return true;
  if (!before.trim() || /\p{M}/u.test(character)) return false;
  if (columns(before + character) > WIDEST_PIECE_COLUMNS) return true;
  if (/[\p{Po}\p{Pe}\p{Pf}\p{Lm}]/u.test(character) || /[\p{Ps}\p{Pi}]$/u.test(before)) return false;
  return UNSPACED.test(character + [...before].at(-1));
}

export function guessLanguage(text) {
  const words = text.trim().split(/\s+/).map(bare);
  const count = (grammar) => words.filter((word) => Object.values(grammar).some((list) => has(list, word))).length;
  const [[language, most]] = Object.entries(WORDS.grammars)
    .map(([code, grammar]) => [code, count(grammar)])
    .sort((a, b) => b[1] - a[1]);
  return most >= FEWEST_KNOWN_WORDS * words.length ? language : null;
}

/** The cost of a break between each piece and the next. */
export function breakCosts(pieces, language) {
  const word = (at) => pieces[at]?.text.trim() ?? "";
  return pieces.slice(1).map((after, at) => {
    const cost = textCost(word(at - 1), word(at), after.text, word(at + 2), language);
    return cost < IN_PHRASE && after.start - pieces[at].end > PAUSE_SECONDS ? Math.min(cost, PAUSE) : cost;
  });
}

function textCost(earlier, before, spacedAfter, later, language) {
  const [after, hasSpace] = [spacedAfter.trim(), spacedAfter.startsWith(" ")];
  if (!before || !after) return PLAIN;
  const ending = before.replace(CLOSERS, "") || earlier;
  if (/^[\p{Po}\p{Pe}\p{Pf}]+$/u.test(after) || /^[\p{Ps}\p{Pi}]+$/u.test(before)) return IN_WORD;
  if (!hasSpace && /^[\p{Po}\p{Pe}\p{Mn}\p{Mc}]/u.test(after)) return IN_WORD;
  if (/^[-–—]$/u.test(before) && (!earlier || ENDS_SENTENCE.test(earlier))) return IN_WORD;
  if (!hasSpace && /\p{Nd}[.,:]$/u.test(earlier + before) && startsWithDigit(after)) return IN_WORD;
  if (hasSpace && isBound(before, after, later, language)) return BOUND;
  if (ENDS_SENTENCE.test(ending)) return /^[-–—]/u.test(after) ? NEW_TURN : isLower(after) ? CLAUSE_END : SENTENCE_END;
  if (ENDS_CLAUSE.test(ending)) return CLAUSE_END;
  const last = [...before].at(-1);
  if (!hasSpace) return UNSPACED_RULES.find(([pattern]) => pattern.test(last + [...after][0]))?.[1] ?? MAYBE_IN_WORD;
  const grammar = WORDS.grammars[language] ?? {};
  if (has(grammar.conjunctions, bare(before)) || ENDS_CLAUSE.test(earlier)) return IN_PHRASE;
  if (has(grammar.conjunctions, bare(after)) || UNSPACED.test(last)) return BEFORE_CONJUNCTION;
  if (has(grammar.prepositions, bare(after)) && bare(after) !== "of") return BEFORE_PREPOSITION;
  return has(grammar.before_verbs, bare(before)) ? IN_PHRASE : PLAIN;
}

function isBound(opened, after, later, language) {
  const [before, word, grammar] = [opened.replace(OPENERS, ""), bare(opened), WORDS.grammars[language] ?? {}];
  const isTitle = has(WORDS.titles, word) && !isLower(after);
  if (before.endsWith(".")) {
    return (
      (isTitle && word.length < 5 && !isLower(before)) ||
      (has(WORDS.ordinalDotLanguages, language) && /^\p{Nd}{1,2}$/u.test(word)) ||
      has(WORDS.abbreviations, word) ||
      (has(WORDS.numberLabels, word) && startsWithDigit(after)) ||
      ((isUpper(before) || isLower(before)) && /^(?!I\.$)(?:\p{L}\.-?)+$/u.test(before))
    );
  }
  if (!before || /\p{P}$/u.test(before)) return false;
  if (isTitle || has(grammar.determiners, word) || has(grammar.prepositions, word)) return true;
  if (/\p{Nd}$/u.test(before) || has(grammar.numbers, word)) {
    const startsPhrase = has(grammar.prepositions, bare(after)) || has(grammar.conjunctions, bare(after));
    return !startsPhrase || startsWithDigit(later) || has(grammar.numbers, bare(later));
  }
  if (!isUpper(before)) return has(WORDS.nameParticles, before) && isUpper(after);
  const isParticle = has(WORDS.nameParticles, after) && !has(grammar.determiners, after) && isUpper(later);
  return isParticle || startsWithDigit(after) || (isUpper(after) && bare(after).split("'")[0] !== "i");
}

const has = (list, word) => Boolean(list && word) && ` ${list} `.includes(` ${word} `);
const isUpper = (text) => /^\p{Uppercase}/u.test(text);
const isLower = (text) => /^\p{Lowercase}/u.test(text);
const startsWithDigit = (text) => /^\p{Nd}/u.test(text);
const bare = (word) => word.replace(OPENERS, "").replace(/["')\]“”«»」』.,;:?!]+$/u, "").toLowerCase().replaceAll("’", "'");
