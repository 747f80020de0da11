// Transcribes a microphone or a tab, from its first sample to its last word.

import { release } from "./capture.js";
import { Connection } from "./connection.js";
import { ReplayBuffer } from "./replay-buffer.js";
import { onReady } from "./share.js";
import { showClock, showNotice, showStopping } from "./view.js";

const MAX_PENDING_SECONDS = 300;
const WARN_AFTER_MUTE_SECONDS = 5;
const NO_AUDIO_MS = 10000;

/**
 * `source` comes from `capture`.
 * Returns the promise `done`, and four functions: `stop`, which asks whether to discard the pending audio if it is
 * called again; `reconnect`; `applyChoices`; and `switchMicrophone`, which takes a function that opens one.
 */
export function listen(source, choices, transcript, meter) {
  const startSeconds = transcript.endSeconds;
  const isTab = source.media.getVideoTracks().length > 0;
  const buffer = new ReplayBuffer(source.rate, startSeconds, transcript.speakers);
  const connection = new Connection(buffer, choices, (finals, partial) => transcript.add(finals, partial), onReady);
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
      const seconds = Math.ceil(buffer.pendingSeconds);
      if (confirm(`The last ${seconds} s of audio have no final text yet. Discard them?`)) connection.discard();
      return;
    }
    stopping = true;
    showStopping();
    await source.stop();
    connection.end();
  }

  function applyChoices() {
    buffer.forgetContext(); // Text in the old language would mislead the model.
    reconnect();
  }

  function reconnect() {
    connection.reconnect();
  }

  async function switchMicrophone(open) {
    if (isTab || stopping) return;
    const next = await open();
    if (stopping) return release(next);
    source.switchTo(next);
    next.getAudioTracks()[0].onended = onSourceEnded;
  }

  source.start(onBlock);
  source.media.getAudioTracks()[0].onended = onSourceEnded;
  // A phone that falls asleep stops recording.
  const wakeLock = navigator.wakeLock?.request("screen").catch(() => null);

  const done = connection.done.finally(async () => {
    stopping = true;
    clearTimeout(noAudioTimer);
    await source.stop();
    (await wakeLock)?.release();
  });
  return { done, stop, reconnect, applyChoices, switchMicrophone };
}
