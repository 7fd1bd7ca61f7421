/** Calls to the service, which outlast a missing key, a busy server and a cut in the network. */

import { fill } from "./dom.js";
import { currentKey, keyHeaders, replaceKey } from "./key.js";
import { Problem } from "./problems.js";

const UNREACHABLE = "The server cannot be reached.";
const PASSING_STATUSES = [0, 502, 503, 504];
const MOST_UPLOADS = 8;
const LONGEST_PAUSE_MS = 4000;
const LONGEST_SILENCE_MS = 20_000;
const POLL_MS = 150;

/** @param {number} milliseconds */
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * The status is 0 if no whole reply came.
 * @param {string} path
 * @param {RequestInit} options
 */
async function exchange(path, options) {
  const silence = new AbortController();
  const signal = AbortSignal.any([silence.signal, ...(options.signal ? [options.signal] : [])]);
  // A cut may leave a request hanging. Only an upload has reason to take long.
  const timer = options.body ? undefined : setTimeout(() => silence.abort(), LONGEST_SILENCE_MS);
  try {
    const response = await fetch(path, { ...options, signal, headers: keyHeaders() });
    clearTimeout(timer);
    const isJson = response.headers.get("Content-Type")?.includes("json");
    const cause = `The server gave an unexpected answer (status ${response.status}).`;
    const body = isJson ? await response.json() : { cause };
    return { status: response.status, ok: response.ok && isJson, body };
  } catch {
    return { status: 0, ok: false, body: { cause: UNREACHABLE } };
  } finally {
    clearTimeout(timer);
  }
}

/**
 * @param {string} path
 * @param {RequestInit} options
 */
async function request(path, options = {}) {
  for (let failures = 0; ; ) {
    const key = currentKey();
    const { status, ok, body } = await exchange(path, options);
    fill("connection");
    options.signal?.throwIfAborted();
    if (ok) return body;
    if (status === 401) {
      await replaceKey(key);
    } else if (PASSING_STATUSES.includes(status) && !(options.body && failures >= MOST_UPLOADS)) {
      fill("connection", `${status ? "The server is busy." : UNREACHABLE} Still trying…`);
      await pause(Math.min(250 * 2 ** failures++, LONGEST_PAUSE_MS));
    } else {
      throw new Problem(body.cause);
    }
  }
}

/** @param {File[]} files */
function form(files) {
  const body = new FormData();
  for (const file of files) body.append("file", file);
  return body;
}

/**
 * @param {AbortSignal} [signal]
 * @returns {Promise<ModelInformation>}
 */
export const fetchModel = (signal) => request("v1/model", { signal });

/**
 * Answers for the files. The results are deleted from the server as soon as they are here.
 * @param {File[]} files
 * @param {AbortSignal} signal
 * @param {(share: number) => void} onProgress
 */
export async function runJob(files, signal, onProgress) {
  /** @type {JobState} */
  let job = await request("v1/jobs?explain=true", { method: "POST", body: form(files), signal });
  const path = `v1/jobs/${job.id}`;
  try {
    while (job.state === "running") {
      onProgress(job.progress);
      await pause(POLL_MS);
      job = await request(path, { signal });
    }
  } finally {
    exchange(path, { method: "DELETE" });
  }
  if (job.cause) throw new Problem(job.cause);
  return job;
}

/**
 * @param {Blob} mask
 * @param {View} view
 * @returns {Promise<Measured>}
 */
export function measure(mask, view) {
  const query = new URLSearchParams({ in_pixels: String(view.in_pixels) });
  for (const number of view.midline ?? []) query.append("midline", String(number));
  return request(`v1/measure?${query}`, { method: "POST", body: form([new File([mask], "mask")]) });
}
