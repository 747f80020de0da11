// Renders a transcript as plain text, SRT or WebVTT. This is a copy of transcripts/subtitles.py, which explains the
// method, so that the page can save while the server is away. A test holds the two equal.

import { breakCosts, guessLanguage, IN_PHRASE, NEW_TURN, spread, UNSPACED } from "./breaks.js";
import { GAP_SECONDS, schedule, SHORTEST_SECONDS, split } from "./cues.js";
import { textLanguage } from "../client.js";

const LONGEST_PAUSE_SECONDS = 2;
const MOST_PIECES = 400;
const RIGHT_TO_LEFT_LETTER = /[\u05d0-\u05f2\u0620-\u064a\u066e-\u06d3\u0710-\u07a5\ufb1d-\ufdfb\ufe70-\ufefc]/g;
const RIGHT_TO_LEFT_LANGUAGES = ["ar", "fa", "he", "ps", "sd", "ur", "yi"];

export function render(segments, format) {
  if (format === "txt") {
    const names = segments.map(({ speaker }) => speakerName(speaker));
    const prefix = (at) => (names[at] && names[at] !== names[at - 1] ? `${names[at]}: ` : "");
    return segments.map(({ text }, at) => `${prefix(at)}${printable(text).trim()}\n`).join("");
  }
  const channels = Map.groupBy(segments.filter(({ text }) => printable(text).trim()), ({ channel }) => channel);
  const cues = [...channels].flatMap(([channel, some]) => schedule(cut(passages(some), format, channel !== undefined)));
  const point = format === "srt" ? "," : ".";
  const blocks = cues
    .sort((a, b) => a.start - b.start)
    .map(({ start, end, written }) => `${timestamp(start, point)} --> ${timestamp(end, point)}\n${written}\n\n`);
  return format === "vtt" ? `WEBVTT\n\n${blocks.join("")}` : blocks.map((block, at) => `${at + 1}\n${block}`).join("");
}

/** Joins those segments of one channel between which a cue should not end. */
function passages(segments) {
  const found = [];
  for (const segment of segments) {
    const [name, more, last] = [speakerName(segment.speaker), pieces(segment), found.at(-1)];
    if (!more[0].text.startsWith(" ") && !UNSPACED.test(segment.text)) more[0].text = ` ${more[0].text}`;
    const language = (textLanguage(segment) || guessLanguage(segment.text) || "en").split("-")[0];
    if (last?.name === name && continues(last, more)) last.pieces.push(...more);
    else found.push({ pieces: more, language, name });
  }
  return found;
}

function continues({ pieces: before, language }, more) {
  const [last, { start }] = [before.at(-1), more[0]];
  if (before.length > MOST_PIECES || start < last.start || start - last.end > LONGEST_PAUSE_SECONDS) return false;
  const [cost] = breakCosts([last, ...more.slice(0, 2)], language);
  const isDialogue = cost === NEW_TURN && /^ *[-–—]/.test(before[0].text);
  return start - before[0].start < SHORTEST_SECONDS + GAP_SECONDS || isDialogue || cost >= IN_PHRASE;
}

/** The cues of one channel's passages. Each has its text in the file's syntax as `written`. */
function cut(passages, format, namesEachCue) {
  const escape = format === "srt" ? srtText : vttText;
  return passages.flatMap(({ pieces, language, name }, at) => {
    const prefix = name && format === "srt" && (namesEachCue || name !== passages[at - 1]?.name) ? `${name}: ` : "";
    const voice = name && format === "vtt" ? `<v ${vttText(name)}>` : "";
    const embed = isRightToLeft(pieces.map(({ text }) => text).join(""), language) ? (line) => `\u202b${line}\u202c` : String;
    const cues = split(pieces, language, passages[at + 1]?.pieces[0].start ?? Infinity, prefix, namesEachCue);
    return cues.map((cue) => ({ ...cue, written: voice + escape(cue.text).split("\n").map(embed).join("\n") }));
  });
}

function isRightToLeft(text, language) {
  const count = (pattern) => text.match(pattern)?.length ?? 0;
  return count(RIGHT_TO_LEFT_LETTER) > (RIGHT_TO_LEFT_LANGUAGES.includes(language) ? 0 : count(/\p{L}/gu) / 2);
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
  const words = segment.words?.map(({ word, ...rest }) => ({ ...rest, text: word })) ?? [];
  const parts = bare(words.map(({ text }) => text).join("")) === bare(segment.text) ? words : [segment];
  return parts.flatMap(({ text, start, end, probability }) => spread({ text: printable(text), start, end }).map((piece) => ({ ...piece, probability })));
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
