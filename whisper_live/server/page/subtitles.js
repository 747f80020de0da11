// Renders a transcript as plain text, SRT or WebVTT. This is a copy of cues.py and subtitles.py in transcripts/,
// which explain the method, so that the page can save while the server is away. A test holds the two equal.

const LINE_COLUMNS = 42;
const LONGEST_SECONDS = 7;
const SHORTEST_SECONDS = 1;
const WIDE = /[\u1100-\u115f\u2e80-\u303e\u3041-\ud7a3\uf900-\ufaff\uff01-\uff60\u{20000}-\u{3fffd}\p{Emoji_Presentation}]/u;
const UNSPACED = /[\u0e00-\u109f\u1780-\u17ff\u2e80-\u3002\u3005-\u3007\u3041-\u30ff\u3400-\u9fff\uff01-\uff60\u{20000}-\u{3fffd}]/u;

export function render(segments, format) {
  const names = segments.map(({ speaker }) => speakerName(speaker));
  const prefixes = names.map((name, at) => (name && name !== names[at - 1] ? `${name}: ` : ""));
  if (format === "txt") return segments.map(({ text }, at) => `${prefixes[at]}${printable(text).trim()}\n`).join("");
  const cues = segments.flatMap((segment, at) => {
    // Cues of two channels alternate on the screen, so each names its source. A speaker is named once.
    const { channel } = segment;
    const named = channel === undefined ? prefixes[at] : names[at] && `${names[at]}: `;
    const [prefix, voice] = format === "srt" ? [named, ""] : ["", names[at] && `<v ${vttText(names[at])}>`];
    const shown = (cue, index) => ({ ...cue, voice, channel, text: (index && channel === undefined ? "" : prefix) + cue.text });
    return split(pieces(segment), columns(prefix)).map(shown);
  });
  const timed = [...Map.groupBy(cues, ({ channel }) => channel).values()].flatMap(schedule).sort((a, b) => a.start - b.start);
  const blocks = timed.map(({ start, end, voice, text }, index) =>
    format === "srt"
      ? `${index + 1}\n${timestamp(start, ",")} --> ${timestamp(end, ",")}\n${srtText(text)}\n\n`
      : `${timestamp(start, ".")} --> ${timestamp(end, ".")}\n${voice}${vttText(text)}\n\n`,
  );
  return (format === "vtt" ? "WEBVTT\n\n" : "") + blocks.join("");
}

/** Adjusts the times of one channel's cues so that none overlaps the next. */
function schedule(cues) {
  let end = 0;
  return cues.map((cue, index) => {
    const start = Math.max(cue.start, end);
    end = Math.max(Math.min(Math.max(cue.end, start + SHORTEST_SECONDS), cues[index + 1]?.start ?? Infinity), start + 0.002);
    return { ...cue, start, end };
  });
}

/** The number in a label such as SPEAKER_00, or NaN for a name. */
export function speakerNumber(label) {
  return Number(label?.match(/^SPEAKER_(\d{2,4})$/)?.[1]);
}

/** A speaker's label as a reader sees it. It is empty if there is none. */
export function speakerName(label) {
  const number = speakerNumber(label);
  return Number.isNaN(number) ? printable(label ?? "").trim() : `Speaker ${number + 1}`;
}

/** Formats seconds as m:ss, or as h:mm:ss. */
export function clockTime(seconds) {
  return timestamp(Math.floor(seconds), ".").slice(0, -4).replace(/^(00:)?0?/, "");
}

/** Splits a segment wherever a line may break. Its words give the times, unless its text was rewritten since. */
export function pieces(segment) {
  const bare = (text) => text.trim().replace(/\s+/g, " ");
  const words = segment.words?.map(({ word, start, end }) => ({ text: word, start, end })) ?? [];
  return (bare(words.map(({ text }) => text).join("")) === bare(segment.text) ? words : [segment]).flatMap(spread);
}

function spread({ text, start, end }) {
  const texts = [];
  for (const character of printable(text)) {
    texts.push(texts.length && !mayBreak(texts.at(-1), character) ? texts.pop() + character : character);
  }
  const edges = edgesOf(texts);
  const time = (at) => start + ((end - start) * edges[at]) / Math.max(edges.at(-1), 1);
  return texts.map((text, at) => ({ text, start: time(at), end: time(at + 1) }));
}

function mayBreak(before, character) {
  if (character === " ") return true;
  if (!before.trim() || /\p{M}/u.test(character)) return false;
  if (columns(before + character) > LINE_COLUMNS) return true;
  if (/[\p{Po}\p{Pe}\p{Pf}\p{Lm}]/u.test(character) || /[\p{Ps}\p{Pi}]$/u.test(before)) return false;
  return UNSPACED.test(character + [...before].at(-1));
}

function split(pieces, indent) {
  const edges = edgesOf(pieces.map(({ text }) => text));
  const breaks = [0, ...pieces.slice(1).map((after, at) => breakCost(pieces[at], after)), 0];
  const width = (first, after) => edges[after] - edges[first] - pieces[first].text.startsWith(" ");

  function lineBreak(first, after) {
    if (indent + width(first, after) <= LINE_COLUMNS || after - first === 1) return after;
    let best = { cost: Infinity };
    for (let at = first + 1; at < after; at++) {
      const [upper, lower] = [indent + width(first, at), width(at, after)];
      const cost = Math.abs(upper - lower) / LINE_COLUMNS + breaks[at] / 2;
      if (Math.max(upper, lower) <= LINE_COLUMNS && cost < best.cost) best = { cost, at };
    }
    return best.at;
  }

  const best = [{ cost: 0 }];
  for (let after = 1; after <= pieces.length; after++) {
    best.push({ cost: Infinity });
    for (let first = after - 1; first >= 0; first--) {
      const middle = lineBreak(first, after);
      if (!middle || (after - first > 1 && pieces[after - 1].end - pieces[first].start > LONGEST_SECONDS)) break;
      const cost = best[first].cost + 0.3 + (1 - width(first, after) / (2 * LINE_COLUMNS)) ** 2 + breaks[after];
      if (cost <= best[after].cost) best[after] = { cost, first, middle };
    }
  }

  const cues = [];
  const line = (first, after) => pieces.slice(first, after).map(({ text }) => text).join("").trim();
  for (let after = pieces.length; after; after = best[after].first) {
    const { first, middle } = best[after];
    const text = [line(first, middle), line(middle, after)].filter(Boolean).join("\n");
    if (text) cues.unshift({ text, start: pieces[first].start, end: pieces[after - 1].end });
  }
  return cues;
}

function breakCost(before, after) {
  const text = before.text.replace(/["')\]”»」』]+$/u, "");
  if (/^[\p{Po}\p{Pe}\p{Mn}\p{Mc}]/u.test(after.text)) return 3;
  if (/[.?!…。？！؟।]$/u.test(text) || after.start - before.end > 0.5) return 0;
  if (/[,;:—、，；：،]$/u.test(text)) return 0.3;
  return after.text.startsWith(" ") ? 1 : 1.3;
}

/** The column at which each text starts, and at which the last one ends. */
function edgesOf(texts) {
  let edge = 0;
  return [0, ...texts.map((text) => (edge += columns(text)))];
}

export function columns(text) {
  return [...text.replace(/[\p{Mn}\p{Cf}]/gu, "")].reduce((sum, character) => sum + 1 + WIDE.test(character), 0);
}

export function timestamp(seconds, point) {
  const milliseconds = Math.floor(seconds * 1000 + 0.5);
  const hours = String(Math.floor(milliseconds / 3600000)).padStart(2, "0");
  return hours + new Date(milliseconds).toISOString().slice(13, 23).replace(".", point);
}

export function printable(text) {
  return text.replace(/\s+/g, " ").replace(/[\p{Cc}\p{Cs}\u202a-\u202e\u2066-\u2069\ufffe\uffff]/gu, "");
}

function srtText(text) {
  return text.replace(/[<{](?=\S)|--(?=>)|\\(?=[Nnh])/g, "$&\u2060");
}

function vttText(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}
