// A transcript as plain text, SRT or WebVTT.

const LINE_COLUMNS = 42;
const LONGEST_CUE_SECONDS = 7;
const WIDE = /[\u1100-\u115f\u2e80-\ud7a3\uff00-\uff60]/gu;

export function render(segments, format) {
  if (format === "txt") return segments.map(({ text }) => `${printable(text).trim()}\n`).join("");
  const timed = segments.flatMap(cues).map(({ start, end, lines }, index) => {
    const text = lines.map((line) => line.trim()).join("\n");
    return format === "srt"
      ? `${index + 1}\n${timestamp(start, ",")} --> ${timestamp(end, ",")}\n${srtText(text)}\n\n`
      : `${timestamp(start, ".")} --> ${timestamp(end, ".")}\n${vttText(text)}\n\n`;
  });
  return (format === "vtt" ? "WEBVTT\n\n" : "") + timed.join("");
}

export function clockTime(seconds) {
  return timestamp(Math.floor(seconds), ".").slice(0, -4).replace(/^(00:)?0?/, "");
}

function timestamp(seconds, point) {
  const milliseconds = Math.round(seconds * 1000);
  const hours = String(Math.floor(milliseconds / 3600000)).padStart(2, "0");
  return hours + new Date(milliseconds).toISOString().slice(13, 23).replace(".", point);
}

/** Cues of like length, each of at most two lines. */
function cues(segment) {
  const total = columns(segment.text);
  const count = Math.max(total / (1.7 * LINE_COLUMNS), (segment.end - segment.start) / LONGEST_CUE_SECONDS);
  const cueColumns = total / Math.ceil(count);
  const lineColumns = cueColumns > LINE_COLUMNS ? cueColumns / 2 : LINE_COLUMNS;
  const found = [];
  for (const { text, start, end } of pieces(segment)) {
    let cue = found.at(-1);
    const line = cue?.lines.at(-1).trimStart();
    if (!cue || columns(line) >= lineColumns || columns(line + text) > LINE_COLUMNS) {
      if (cue?.lines.length === 1) cue.lines.push("");
      else found.push((cue = { start, lines: [""] }));
    }
    cue.lines.push(cue.lines.pop() + text);
    cue.end = end;
  }
  return found;
}

/** The places where a line may break. Words give their times, unless a hook has rewritten the text since. */
function pieces(segment) {
  const texts = printable(segment.text).trim().match(/ ?(?:[\u2e80-\u9fff]\p{P}*|[^ \u2e80-\u9fff]{1,40}\p{M}*)/gu) ?? [];
  const bare = (text) => text.replace(/\s/g, "");
  const agree = bare(segment.words?.map(({ word }) => word).join("") ?? "") === bare(texts.join(""));
  const spans = agree && texts.length ? segment.words : [{ ...segment, word: texts.join("") }];
  const times = spans.flatMap(({ word, start, end }) => {
    const { length } = bare(word);
    return Array.from({ length }, (_, at) => [at, at + 1].map((edge) => start + ((end - start) * edge) / length));
  });
  let at = 0;
  return texts.map((text) => ({ text, start: times[at][0], end: times[(at += bare(text).length) - 1][1] }));
}

function columns(text) {
  return text.length + (text.match(WIDE)?.length ?? 0);
}

function printable(text) {
  return text.replace(/[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, " ").replace(/\s+/g, " ");
}

/** SRT has no escapes, so an invisible word joiner breaks up what players would take for a tag or a time line. */
function srtText(text) {
  return text.replace(/[<{](?=\S)|--(?=>)|\\(?=[Nnh])/g, "$&\u2060");
}

function vttText(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}
