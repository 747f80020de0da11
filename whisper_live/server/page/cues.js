// Groups timed text into subtitle cues, and times them. This is a copy of transcripts/cues.py, which explains the
// method, for the default style alone. A test holds the two equal.

import { BOUND, breakCosts, columns, NEW_TURN, SENTENCE_END, totals, WIDE } from "./breaks.js";

const LINE_COLUMNS = 42;
const CHARACTERS_PER_SECOND = 20;
export const SHORTEST_SECONDS = 5 / 6;
const USUAL_SHORTEST_SECONDS = 1;
const LONGEST_SECONDS = 7;
export const GAP_SECONDS = 2 / 24;
const CLOSED_GAP_SECONDS = 0.5;
const ROUNDING_SECONDS = 0.002;
const LINE_BREAK_WEIGHT = 0.75;
const CUE_COST = 0.3;
const HURRY_COST = 0.5;
const UNEVEN_COST = 1.5;
const UNUSED_BREAK_COSTS = new Map([[SENTENCE_END, 0.7], [NEW_TURN, BOUND]]);

const readingLength = (text) => [...text].length + (text.match(WIDE)?.length ?? 0);
const readingSeconds = (length) => Math.max(length / CHARACTERS_PER_SECOND, SHORTEST_SECONDS);
const nearestMs = (seconds) => Math.floor(seconds * 1000 + 0.5);
const atLeastMs = (seconds) => Math.ceil(seconds * 1000 - 1e-6);

/** Groups pieces into cues with the times of their speech. The first starts with `prefix`, and with `repeat` all do. */
export function split(pieces, language, nextStart, prefix, repeat) {
  const breaks = [0, ...breakCosts(pieces, language), 0];
  const starts = [...pieces.map(({ start }) => start), nextStart];
  const edges = totals(pieces, ({ text }) => columns(text));
  const lengths = totals(pieces, ({ text }) => readingLength(text));
  const unused = totals(breaks.slice(1), (cost) => UNUSED_BREAK_COSTS.get(cost) ?? 0);
  const width = (first, after) => edges[after] - edges[first] - pieces[first].text.startsWith(" ");

  function bestLayout(first, after, indent) {
    const inside = unused[after - 1] - unused[first];
    const fits = indent + width(first, after) <= LINE_COLUMNS || after - first === 1;
    let best = { cost: Infinity };
    for (let at = first + 1; at < after; at++) {
      const [upper, lower] = [indent + width(first, at), width(at, after)];
      if (Math.max(upper, lower) > LINE_COLUMNS || (fits && breaks[at] !== NEW_TURN)) continue;
      const unevenness = (UNEVEN_COST * (upper - lower) ** 2) / LINE_COLUMNS ** 2;
      const cost = inside - (unused[at] - unused[at - 1]) + unevenness + breaks[at] * LINE_BREAK_WEIGHT;
      if (cost < best.cost) best = { cost, middle: at };
    }
    return fits && inside < best.cost ? { cost: inside, middle: after } : best;
  }

  const best = [{ cost: 0 }];
  for (let after = 1; after <= pieces.length; after++) {
    best.push({ cost: Infinity });
    for (let first = after - 1; first >= 0; first--) {
      const indent = repeat || !first ? columns(prefix) : 0;
      const layout = bestLayout(first, after, indent);
      if (!layout.middle || (after - first > 1 && pieces[after - 1].end - starts[first] > LONGEST_SECONDS)) break;
      const emptiness = 1 - width(first, after) / (2 * LINE_COLUMNS);
      const lacking = readingSeconds(indent + lengths[after] - lengths[first]) - (starts[after] - GAP_SECONDS - starts[first]);
      const own = CUE_COST + emptiness * emptiness + layout.cost + (lacking > 0 ? HURRY_COST + lacking : 0);
      const cost = best[first].cost + own + breaks[after];
      if (cost <= best[after].cost) best[after] = { cost, first, middle: layout.middle };
    }
  }

  const cues = [];
  const line = (first, after) => pieces.slice(first, after).map(({ text }) => text).join("").trim();
  for (let after = pieces.length; after; after = best[after].first) {
    const { first, middle } = best[after];
    const text = [line(first, middle), line(middle, after)].filter(Boolean).join("\n");
    if (text) cues.unshift({ text: (repeat || !first ? prefix : "") + text, start: starts[first], end: pieces[after - 1].end });
  }
  return cues;
}

/** Holds each cue of one channel until it can be read, and leaves two frames before the next. */
export function schedule(cues) {
  const [gap, closedGap] = [atLeastMs(GAP_SECONDS), atLeastMs(CLOSED_GAP_SECONDS)];
  let earliest = 0;
  return cues.map((cue, index) => {
    const start = Math.max(nearestMs(cue.start), earliest);
    const nextStart = nearestMs(cues[index + 1]?.start ?? Infinity);
    const reading = Math.max(readingSeconds(readingLength(cue.text)) + ROUNDING_SECONDS, USUAL_SHORTEST_SECONDS);
    const latest = start + LONGEST_SECONDS * 1000;
    let end = Math.min(Math.max(nearestMs(cue.end), start + atLeastMs(reading)), latest);
    if (nextStart - end < closedGap) end = nextStart - (nextStart - gap <= latest ? gap : closedGap);
    end = Math.max(end, start + gap);
    earliest = end + gap;
    return { ...cue, start: start / 1000, end: end / 1000 };
  });
}
