// The JavaScript client. index.d.ts declares what is public. The other exports are for the server's own pages.
// The server joins these files, in this order, into /client.js. So no two of them may declare the same name.

export * from "./splice.js";
export * from "./replay-buffer.js";
export * from "./connection.js";
export * from "./audio.js";
export * from "./transcribe.js";
