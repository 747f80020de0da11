// Keeps transcripts in the browser's IndexedDB, so that they outlive a reload, a closed tab and a crash.
// Each tab holds a lock on its own transcript, so two tabs never write over each other.
// After a Clear, a new visit shows nothing that was stored before it. Only a tab that was open keeps its own transcript.

import { randomId } from "../client.js";
import { setting } from "./dom.js";

const FORMAT_VERSION = 1;

export class TranscriptStore {
  /** True once a write has failed, as on a full disk or when the browser forbids storage. */
  failed = false;
  #database = openDatabase();
  #onFailure;
  #id = null;
  #unlock = null;
  /** When this tab's transcript was last stored. */
  #changedAt = Infinity;

  constructor(onFailure) {
    this.#onFailure = onFailure;
  }

  /** Whether another tab's Clear came after the last change, so that the transcript will not outlive this tab. */
  get endsWithTab() {
    return this.#changedAt < clearedAt();
  }

  /** Returns `{summary, segments}` of this tab's transcript, or else of the newest that no other tab has, or null. */
  async restore() {
    try {
      const own = setting("sessionStorage", "transcript");
      const isCleared = ({ id, changedAt }) => id !== own && changedAt < clearedAt();
      await this.#delete((await this.leftBehind()).filter(isCleared).map(({ id }) => id));
      const summaries = (await this.#read("summaries")).filter((summary) => !isCleared(summary));
      summaries.sort((a, b) => (b.id === own) - (a.id === own) || b.changedAt - a.changedAt);
      for (const summary of summaries) {
        if (!(await this.#claim(summary.id))) continue;
        this.#changedAt = summary.changedAt;
        return { summary, segments: await this.#read("segments", rangeOf(summary.id)) };
      }
    } catch {
      // The first write reports the same fault, once there is something to lose.
    }
    return null;
  }

  /** Returns the summaries of the transcripts that no open tab has. An insecure page cannot tell, and returns all others. */
  async leftBehind() {
    const summaries = await this.#read("summaries").catch(() => []);
    const { held = [] } = (await navigator.locks?.query().catch(() => null)) ?? {};
    return summaries.filter(({ id }) => id !== this.#id && !held.some(({ name }) => name === lockName(id)));
  }

  /** Stores the summary, and the segments from position `first` to before `after`. */
  save(summary, segments, first, after) {
    if (!this.#id) this.#claim((this.#id = randomId()));
    if (this.endsWithTab) [first, after] = [0, segments.length]; // The Clear may have deleted the others.
    const [id, changed, changedAt] = [this.#id, segments.slice(first, after), Math.max(Date.now(), clearedAt())];
    this.#changedAt = changedAt;
    this.#write((summaryStore, segmentStore) => {
      summaryStore.put({ ...summary, id, changedAt });
      changed.forEach((segment, at) => segmentStore.put(segment, [id, first + at]));
    });
  }

  /** Deletes this tab's transcript. */
  async discard() {
    const [id, unlock] = [this.#id, this.#unlock];
    [this.#id, this.#unlock, this.#changedAt] = [null, null, Infinity];
    setting("sessionStorage", "transcript", "");
    await this.#delete(id ? [id] : []);
    unlock?.();
  }

  /** Deletes the transcripts of closed tabs. Those of open tabs are deleted at a visit after they have been closed. */
  async discardOthers() {
    setting("localStorage", "cleared-at", Date.now());
    await this.#delete((await this.leftBehind()).map(({ id }) => id));
  }

  async #delete(ids) {
    if (!ids.length) return;
    await this.#write((summaryStore, segmentStore) => {
      for (const id of ids) {
        summaryStore.delete(id);
        segmentStore.delete(rangeOf(id));
      }
    });
  }

  async #read(store, range) {
    return result((await this.#database).transaction(store).objectStore(store).getAll(range));
  }

  async #write(change) {
    try {
      const transaction = (await this.#database).transaction(["summaries", "segments"], "readwrite");
      change(transaction.objectStore("summaries"), transaction.objectStore("segments"));
      transaction.commit();
      await new Promise((resolve, reject) => Object.assign(transaction, { oncomplete: resolve, onabort: reject }));
    } catch {
      if (!this.failed) this.#onFailure();
      this.failed = true;
    }
  }

  /** Makes the transcript this tab's, unless another tab has it. Only a secure page has locks. */
  #claim(id) {
    return new Promise((resolve) => {
      const granted = (lock) => {
        resolve(Boolean(lock));
        if (!lock) return null;
        this.#id = id;
        setting("sessionStorage", "transcript", id);
        return new Promise((unlock) => (this.#unlock = unlock));
      };
      if (!navigator.locks) granted(true);
      else navigator.locks.request(lockName(id), { ifAvailable: true }, granted).catch(() => resolve(false));
    });
  }
}

async function openDatabase() {
  const request = indexedDB.open("whisper-live", FORMAT_VERSION);
  request.onupgradeneeded = () => {
    request.result.createObjectStore("summaries", { keyPath: "id" });
    request.result.createObjectStore("segments");
  };
  return result(request);
}

function result(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

/** When Clear was last pressed in any tab, in milliseconds, or 0. */
function clearedAt() {
  return Number(setting("localStorage", "cleared-at"));
}

function lockName(id) {
  return `whisper-live.${id}`;
}

function rangeOf(id) {
  return IDBKeyRange.bound([id, 0], [id, Infinity]);
}
