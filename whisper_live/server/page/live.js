// A live source, from asking for it to its last word.

import { capture, release } from "./capture.js";
import { ReplayBuffer } from "./replay-buffer.js";
import { Connection } from "./connection.js";

const MAX_BACKLOG_SECONDS = 300;
const MUTE_SECONDS = 5;

/** Returns `done`, `stop` and `rechoose`. A second `stop` gives up on the audio that is not yet final. */
export function listen(media, choices, view, originSeconds) {
  let connection, buffer, source, wakeLock;
  let stopping = false;
  let awaitsSound = !media.getVideoTracks().length; // A tab may well be silent.

  function take(block) {
    connection.send(block);
    view.level(block);
    view.clock(buffer.heardSeconds);
    awaitsSound &&= !block.some(Boolean);
    if (awaitsSound && buffer.heardSeconds - originSeconds > MUTE_SECONDS) {
      awaitsSound = false;
      view.notice("The microphone gives no sound at all. Check that it is not muted.");
    }
    if (buffer.backlogSeconds > MAX_BACKLOG_SECONDS && !stopping) {
      view.notice("Listening has stopped, since the server is five minutes behind. That audio is kept until it answers.");
      stop();
    }
  }

  async function stop() {
    if (stopping) return connection?.abandon();
    stopping = true;
    view.stopping();
    await started;
    await source.stop();
    release(media);
    connection.end();
  }

  const started = capture(media, take).then((opened) => {
    source = opened;
    buffer = new ReplayBuffer(source.rate, originSeconds);
    connection = new Connection(buffer, choices, view);
    // A phone that falls asleep stops recording.
    wakeLock = navigator.wakeLock?.request("screen").catch(() => null);
  });
  media.getAudioTracks()[0].onended = () => stopping || stop();

  const done = started
    .then(() => connection.done)
    .finally(async () => {
      stopping = true;
      await source?.stop();
      release(media);
      (await wakeLock)?.release();
    });
  return { done, stop, rechoose: () => connection?.restart() };
}
