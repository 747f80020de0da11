// Helpers for the speaker's page and the viewer's. Text from the server only ever becomes text nodes, never markup.

/** The server's address as the speaker's page has it, with a proxy's path prefix. */
export const SERVER_URL = new URL(".", location.href);

export const $ = (selector) => document.querySelector(selector);
export const $$ = (selector) => [...document.querySelectorAll(selector)];

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** Shows the state of the connection. `kind` is idle, waiting, live or working. */
export function showState(kind, text) {
  document.body.dataset.state = kind;
  for (const label of $$(".state")) if (label.textContent !== text) label.textContent = text;
}

/** Returns a partial's committed text, and a dimmed element with the text that may still change. */
export function partialNodes({ text, committed = 0 }) {
  const characters = [...text]; // The server counts code points.
  const tentative = element("span", { className: "tentative" }, characters.slice(committed).join(""));
  return [characters.slice(0, committed).join(""), tentative];
}

/** Reads a setting from "localStorage" or "sessionStorage", or writes `value`. A browser may forbid both. */
export function setting(storage, name, value) {
  try {
    if (value !== undefined) window[storage].setItem(`whisper-live.${name}`, value);
    return window[storage].getItem(`whisper-live.${name}`) ?? "";
  } catch {
    return "";
  }
}
