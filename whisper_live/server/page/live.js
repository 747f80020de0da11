// Transcribes a microphone, a tab, or both as a meeting, from its first sample to its last word.

import { openMicrophone, release } from "./capture.js";
import { Connection } from "../client.js";
import { SERVER_URL, showState } from "./dom.js";
import { onReady, onRevoked } from "./share.js";
import { ME } from "./speakers.js";
import { askForKey, hideNotice, showClock, showFact, showLag, showNotice, showStopping } from "./view.js";

/** Listening stops when so much audio waits for the server. */
const MAX_PENDING_SECONDS = 300;
/** A microphone that begins with so much digital silence is taken for muted. */
const WARN_AFTER_MUTE_SECONDS = 5;
/** How long the browser may take to deliver the first block. */
const NO_AUDIO_MS = 10000;
const NO_AUDIO = "The browser delivers no audio. Check this computer’s sound devices.";
const MUTED = "The microphone gives no sound at all. Check that it is not muted.";
const STATES = {
  listening: ["live", "Listening"],
  "catching up": ["live", "Catching up"],
  finishing: ["working", "Finishing"],
  silent: ["waiting", "Server is not answering"],
  reconnecting: ["waiting", "Reconnecting"],
  full: ["waiting", "Server is full, waiting"],
  "needs key": ["waiting", "Waiting for the API key"],
};

/**
 * `source` comes from `capture`. If `replace` is given, the text begins anew, and that function is called to discard
 * the old text once the server has accepted the stream.
 * Returns the promise `done`, and four functions: `stop`, which asks whether to discard the pending audio if it is
 * called again; `reconnect`; `applyChoices`; and `switchMicrophone`, which takes a function that opens one.
 */
export function listen(source, choices, transcript, meter, replace) {
  const startSeconds = replace ? 0 : transcript.endSeconds;
  const channels = source.media.length;
  const isMeeting = channels > 1;
  const isTab = isShared(source.media[0]);
  let stopping = false;
  let discarded = false;
  let expectsSound = !isTab; // A tab may well be silent.
  let warnedOfMute = false;
  /** The notice that says why the server has not accepted the stream. */
  let refusal;

  transcript.speakers.useChannels(channels, transcript.segments);
  const connection = new Connection({
    url: SERVER_URL,
    rate: source.rate,
    channels,
    startSeconds,
    speakerState: replace ? "" : transcript.speakers.state,
    options,
    on: { text: onText, state: onState, ready: onAccepted, lag: showLag, warning: showNotice, revoked: onRevoked },
  });
  const { buffer } = connection;
  const noAudioTimer = setTimeout(showNotice, NO_AUDIO_MS, NO_AUDIO);

  function options() {
    const { language, translate, speakers, hotwords, broadcast, key } = choices();
    const handshake = {
      language,
      language_per_turn: !language,
      task: translate ? "translate" : "transcribe",
      word_timestamps: !translate,
      speakers,
      loopback: isMeeting,
      hotwords,
      broadcast,
      shown: { first_speaker: replace ? 0 : transcript.speakers.firstNumber, me: isMeeting ? ME : null },
    };
    return { apiKey: key, handshake };
  }

  function onAccepted(message) {
    replace?.();
    replace = null;
    transcript.speakers.useChannels(channels, transcript.segments);
    hideNotice(refusal);
    showFact("model", message.model);
    onReady(message);
  }

  function onText(finals, partials) {
    transcript.speakers.state = buffer.speakerState;
    transcript.add(...[finals, partials].map((some) => some.map((segment) => transcript.speakers.labelled(segment))));
  }

  function onState(name, reason) {
    showState(...STATES[name]);
    if (name === "needs key") refusal = askForKey(reason, "The audio is kept until then.");
    if (name === "full" && reason && refusal !== reason) showNotice((refusal = reason));
  }

  function onBlock(block) {
    if (buffer.endSeconds === startSeconds) {
      clearTimeout(noAudioTimer);
      hideNotice(NO_AUDIO);
    }
    connection.send(block);
    meter.add(block);
    showClock(buffer.endSeconds);
    if (expectsSound && block.some((sample, at) => sample && at % channels === 0)) {
      expectsSound = false;
      hideNotice(MUTED);
    } else if (expectsSound && !warnedOfMute && buffer.endSeconds - startSeconds > WARN_AFTER_MUTE_SECONDS) {
      warnedOfMute = true;
      showNotice(MUTED);
    }
    if (buffer.pendingSeconds > MAX_PENDING_SECONDS && !stopping) {
      showNotice("Listening has stopped, since the server is five minutes behind. That audio is kept until it answers.");
      stop();
    }
  }

  function watchForEnd(media) {
    media.getAudioTracks()[0].onended = () => {
      if (stopping) return;
      if (isMeeting && !isShared(media)) return replaceLostMicrophone();
      showNotice(`Listening has stopped, because ${isShared(media) ? "the tab is no longer shared" : "the microphone was disconnected"}.`);
      stop();
    };
  }

  /** The others in a meeting talk on, so it goes on too. */
  function replaceLostMicrophone() {
    switchMicrophone(() => openMicrophone("", true)).then(
      () => showNotice("The microphone was disconnected, so the default one is used now."),
      () => showNotice("The microphone was disconnected. Only the tab is heard until you choose another."),
    );
  }

  async function stop() {
    if (stopping) {
      discarded = confirm(`The last ${Math.ceil(buffer.pendingSeconds)} s of audio have no final text yet. Discard them?`);
      if (discarded) connection.discard();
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
    const next = await open(isMeeting);
    if (stopping) return release(next);
    source.switchTo(next);
    watchForEnd(next);
  }

  source.start(onBlock);
  source.media.forEach(watchForEnd);
  // A phone that falls asleep stops recording.
  const wakeLock = navigator.wakeLock?.request("screen").catch(() => null);

  const done = connection.done
    .then(() => (transcript.cutOff &&= discarded))
    .finally(async () => {
      stopping = true;
      clearTimeout(noAudioTimer);
      await source.stop();
      (await wakeLock)?.release();
    });
  return { done, stop, reconnect, applyChoices, switchMicrophone };
}

function isShared(media) {
  return media.getVideoTracks().length > 0;
}
