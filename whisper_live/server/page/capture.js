// Opens the microphone, a shared tab or both, and delivers blocks of samples. Its errors have a message for the user.

const MAX_RATE = 192000;
const LAST_BLOCK_WAIT_MS = 500;

const MICROPHONE_FAULTS = {
  NotAllowedError: "The microphone was refused. Allow it for this page, with the icon beside the address, and start again.",
  NotFoundError: "No microphone was found. Connect one, or open a file.",
  OverconstrainedError: "The chosen microphone is not connected. Choose another.",
  NotReadableError: "The microphone cannot be opened. Another program may be using it.",
};

export const INSECURE =
  "Browsers give the microphone only to a secure page. Open this one over HTTPS, or as localhost through a tunnel. " +
  "Files work as it is.";

/** Returns the microphones that the browser names, without its aliases for the default one. */
export async function listMicrophones() {
  const devices = (await navigator.mediaDevices?.enumerateDevices()) ?? [];
  const aliases = ["default", "communications"];
  return devices.filter(({ kind, label, deviceId }) => kind === "audioinput" && label && !aliases.includes(deviceId));
}

/** An empty `deviceId` means the system's default. */
export async function openMicrophone(deviceId, inMeeting = false) {
  try {
    // These filters are made for calls. They cut into speech, and remove any that comes from a loudspeaker.
    // In a meeting that sound is on the tab's channel already, and automatic gain would raise what is left of it.
    const filters = { echoCancellation: inMeeting, noiseSuppression: false, autoGainControl: !inMeeting };
    const audio = { ...filters, ...(deviceId && { deviceId: { exact: deviceId } }) };
    return await navigator.mediaDevices.getUserMedia({ audio });
  } catch (error) {
    throw new Error(MICROPHONE_FAULTS[error.name] ?? `The microphone cannot be opened: ${error.message}`);
  }
}

export async function openTab() {
  // Browsers share no audio without a picture. The picture is never read.
  const request = { video: { frameRate: 1 }, audio: true, systemAudio: "include" };
  const media = await navigator.mediaDevices.getDisplayMedia(request).catch((error) => {
    throw new Error(`Nothing was shared: ${error.message}`);
  });
  if (media.getAudioTracks().length) return media;
  release(media);
  throw new Error("No audio was shared. In Chrome or Edge, choose a tab and turn on “Also share tab audio”.");
}

export function release(media) {
  for (const track of media.getTracks()) track.stop();
}

/**
 * Opens a source with a channel for each function in `openers`. One audio context puts them on one clock. Returns each
 * channel's `media`, the `rate`, and the functions `start(onBlock)`, which gets each Int16Array, `switchTo(media)` for
 * the first channel, and `stop`, which waits for the last block and releases the source.
 */
export async function capture(...openers) {
  if (!isSecureContext) throw new Error(INSECURE);
  let context = new AudioContext();
  if (context.sampleRate > MAX_RATE) {
    context.close();
    context = new AudioContext({ sampleRate: MAX_RATE / 4 });
  }
  const [media, inputs, channels] = [[], [], openers.length];
  try {
    // The worklet is loaded first. On a slow network, the first words would otherwise be spoken before it runs.
    await context.audioWorklet.addModule(new URL("capture-worklet.js", import.meta.url)).catch(() => {
      throw new Error("The server cannot be reached.");
    });
    // A meeting's tab is opened before its microphone, since browsers offer a tab only just after a click.
    for (let channel = channels - 1; channel >= 0; channel--) media[channel] = await openers[channel]();
  } catch (error) {
    media.forEach(release);
    context.close();
    throw error;
  }
  const merger = new ChannelMergerNode(context, { numberOfInputs: channels });
  const node = new AudioWorkletNode(context, "capture", { channelCount: channels, channelCountMode: "explicit", processorOptions: { channels } });
  let drained;

  function start(onBlock) {
    drained = new Promise((resolve) => {
      node.port.onmessage = ({ data }) => (data ? onBlock(data) : resolve());
    });
    // The node's output is silent, but Safari runs only nodes that are connected to the loudspeaker.
    merger.connect(node).connect(context.destination);
    media.forEach(switchTo);
    context.resume();
  }

  function switchTo(next, channel = 0) {
    inputs[channel]?.disconnect();
    if (next !== media[channel]) release(media[channel]);
    inputs[channel] = context.createMediaStreamSource((media[channel] = next));
    inputs[channel].connect(merger, 0, channel);
  }

  async function stop() {
    node.port.postMessage("stop");
    await Promise.race([drained, new Promise((resolve) => setTimeout(resolve, LAST_BLOCK_WAIT_MS))]);
    node.port.onmessage = null;
    media.forEach(release);
    if (context.state !== "closed") context.close();
  }
  return { media, rate: context.sampleRate, start, switchTo, stop };
}
