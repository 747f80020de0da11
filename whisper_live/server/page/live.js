// Transcribes a microphone or a tab, from its first sample to its last word.

import { capture, release } from "./capture.js";
import { Connection } from "./connection.js";
import { ReplayBuffer } from "./replay-buffer.js";
import { onReady } from "./share.js";
import { showClock, showNotice, showStopping } from "./view.js";

const MAX_PENDING_SECONDS = 300;
const WARN_AFTER_MUTE_SECONDS = 5;
const NO_AUDIO_MS = 10000;

/**
 * Returns the promise `done`, and four functions: `stop`, which asks whether to discard the pending audio if it is
 * called again; `reconnect`; `applyChoices`; and `switchMicrophone`, which takes a function that opens one.
 */
export function listen(media, choices, transcript, meter) {
  const startSeconds = transcript.endSeconds;
  const isTab = media.getVideoTracks().length > 0;
  let connection, buffer, source, wakeLock;
  let stopping = false;
  let expectsSound = !isTab; // A tab may well be silent.

  const noAudioTimer = setTimeout(showNotice, NO_AUDIO_MS, "The browser delivers no audio. Check this computer’s sound devices.");

  function onBlock(block) {
    clearTimeout(noAudioTimer);
    connection.send(block);
    meter.add(block);
    showClock(buffer.endSeconds);
    expectsSound &&= !block.some(Boolean);
    if (expectsSound && buffer.endSeconds - startSeconds > WARN_AFTER_MUTE_SECONDS) {
      expectsSound = false;
      showNotice("The microphone gives no sound at all. Check that it is not muted.");
    }
    if (buffer.pendingSeconds > MAX_PENDING_SECONDS && !stopping) {
      showNotice("Listening has stopped, since the server is five minutes behind. That audio is kept until it answers.");
      stop();
    }
  }

  function onSourceEnded() {
    if (stopping) return;
    showNotice(`Listening has stopped, because ${isTab ? "the tab is no longer shared" : "the microphone was disconnected"}.`);
    stop();
  }

  async function stop() {
    if (stopping) {
      const seconds = Math.ceil(buffer?.pendingSeconds ?? 0);
      if (confirm(`The last ${seconds} s of audio have no final text yet. Discard them?`)) connection?.discard();
      return;
    }
    stopping = true;
    showStopping();
    await started;
    await source.stop();
    release(media);
    connection.end();
  }

  function applyChoices() {
    buffer?.forgetContext(); // Text in the old language would mislead the model.
    reconnect();
  }

  function reconnect() {
    connection?.reconnect();
  }

  async function switchMicrophone(open) {
    if (isTab || stopping) return;
    const [next] = await Promise.all([open(), started]);
    if (stopping) return release(next);
    source.switchTo(next);
    release(media);
    (media = next).getAudioTracks()[0].onended = onSourceEnded;
  }

  const started = capture(media, onBlock).then((opened) => {
    source = opened;
    buffer = new ReplayBuffer(source.rate, startSeconds);
    connection = new Connection(buffer, choices, (finals, partial) => transcript.add(finals, partial), onReady);
    // A phone that falls asleep stops recording.
    wakeLock = navigator.wakeLock?.request("screen").catch(() => null);
  });
  media.getAudioTracks()[0].onended = onSourceEnded;

  const done = started
    .then(() => connection.done)
    .finally(async () => {
      stopping = true;
      clearTimeout(noAudioTimer);
      await source?.stop();
      release(media);
      (await wakeLock)?.release();
    });
  return { done, stop, reconnect, applyChoices, switchMicrophone };
}
