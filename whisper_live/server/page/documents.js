// Renders a transcript as Markdown or CSV. This is a copy of transcripts/documents.py. A test holds the two equal.

import { printable, speakerName, timestamp } from "./subtitles.js";

/** A longer pause starts a new paragraph. */
const PARAGRAPH_PAUSE_SECONDS = 3;
/** A paragraph takes no further segment once it is this long. */
const PARAGRAPH_CHARACTERS = 600;
/** A longer turn continues in the next row, because Excel's cells hold 32,767 characters. */
const CELL_CHARACTERS = 30000;

export function markdown(segments, { title, date }) {
  const paragraphs = stretches(segments, continuesParagraph);
  const names = [...new Set(paragraphs.map(({ name }) => name).filter(Boolean))];
  const facts = { Date: date, Attendees: names.join(names.some((name) => name.includes(",")) ? "; " : ", ") };
  const blocks = [
    `# ${escaped(printable(title).trim())}`,
    ...Object.entries(facts).flatMap(([name, value]) => (value ? [`**${name}:** ${escaped(value)}`] : [])),
    ...paragraphs.map(({ name, start, text }) => `${name && `**${escaped(name)}** `}(${timestamp(start, ".").slice(0, -4)}) ${escaped(text.trim())}`),
  ];
  return `${blocks.join("\n\n")}\n`;
}

export function table(segments) {
  const continuesTurn = (last, next) => (last.name ? last.text.length + next.text.length < CELL_CHARACTERS : continuesParagraph(last, next));
  const rows = stretches(segments, continuesTurn).map(
    ({ name, start, end, text }) => `${timestamp(start, ".")},${timestamp(end, ".")},${cell(name)},${cell(text.trim())}\n`,
  );
  return `\ufeffstart,end,speaker,text\n${rows.join("")}`;
}

/** Joins the consecutive segments of one speaker, as far as `continues(last, next)` allows. */
function stretches(segments, continues) {
  const found = [];
  for (const segment of segments) {
    const [last, name, text] = [found.at(-1), speakerName(segment.speaker), printable(segment.text)];
    if (!text.trim()) continue;
    if (last?.name === name && continues(last, segment)) [last.end, last.text] = [Math.max(last.end, segment.end), last.text + text];
    else found.push({ ...segment, name, text });
  }
  return found;
}

function continuesParagraph(last, next) {
  return next.start - last.end <= PARAGRAPH_PAUSE_SECONDS && [...last.text].length < PARAGRAPH_CHARACTERS && last.language === next.language;
}

function escaped(text) {
  return text.replace(/[\\`*_<~]|(?<=\])\(|&(?=#?\w+;)|#$/g, "\\$&");
}

/** An apostrophe keeps a spreadsheet from taking the text for a formula. */
function cell(text) {
  const inert = text.replace(/(^|;)(?="?[=+\-@\uff1d\uff0b\uff0d\uff20])/g, "$1'");
  return /[",]/.test(inert) ? `"${inert.replaceAll('"', '""')}"` : inert;
}
