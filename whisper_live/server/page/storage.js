// Keeps transcripts in the browser's IndexedDB, so that they outlive a reload, a closed tab and a crash.
// Each tab holds a lock on its own transcript, so two tabs never write over each other.

import { setting } from "./dom.js";

const FORMAT_VERSION = 1;

export class TranscriptStore {
  /** True once a write has failed, as on a full disk or when the browser forbids storage. */
  failed = false;
  #database = openDatabase();
  #onFailure;
  #id = null;
  #unlock = null;

  constructor(onFailure) {
    this.#onFailure = onFailure;
  }

  /** Returns `{summary, segments}` of this tab's transcript, or else of the newest that no other tab has, or null. */
  async restore() {
    try {
      const database = await this.#database;
      const read = (store, range) => result(database.transaction(store).objectStore(store).getAll(range));
      const own = setting("sessionStorage", "transcript");
      const summaries = await read("summaries");
      summaries.sort((a, b) => (b.id === own) - (a.id === own) || b.changedAt - a.changedAt);
      for (const summary of summaries) {
        if (await this.#claim(summary.id)) return { summary, segments: await read("segments", rangeOf(summary.id)) };
      }
    } catch {
      // The first write reports the same fault, once there is something to lose.
    }
    return null;
  }

  /** Stores the summary, and the segments from position `first` on. */
  save(summary, first = 0, segments = []) {
    if (!this.#id) this.#claim((this.#id = crypto.getRandomValues(new Uint32Array(3)).join("-")));
    const id = this.#id;
    this.#write((summaryStore, segmentStore) => {
      summaryStore.put({ ...summary, id, changedAt: Date.now() });
      segments.forEach((segment, at) => segmentStore.put(segment, [id, first + at]));
    });
  }

  async clear() {
    const [id, unlock] = [this.#id, this.#unlock];
    this.#id = this.#unlock = null;
    if (!id) return;
    await this.#write((summaryStore, segmentStore) => {
      summaryStore.delete(id);
      segmentStore.delete(rangeOf(id));
    });
    unlock?.();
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
      else navigator.locks.request(`whisper-live.${id}`, { ifAvailable: true }, granted).catch(() => resolve(false));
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

function rangeOf(id) {
  return IDBKeyRange.bound([id, 0], [id, Infinity]);
}
