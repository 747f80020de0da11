// ffmpeg -i talk.mp4 -f s16le -ar 16000 -ac 1 - | node transcribe.mjs
import { transcribe } from "whisper-live-client";

const url = process.argv[2] ?? "http://127.0.0.1:9090";
for await (const event of transcribe(url, process.stdin, { apiKey: process.env.WHISPER_LIVE_API_KEY })) {
  if (event.type === "final") console.log(event.text.trim());
  if (event.type === "warning") console.warn(event.message);
}
