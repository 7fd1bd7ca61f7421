/** The API key, which is asked for when the server wants it and is never stored. */

import { element } from "./dom.js";

const FITS_A_HEADER = /^[ -ÿ]+$/;
let key = "";
/** @type {Promise<void> | null} */
let asking = null;

/** @returns {Record<string, string>} */
export const keyHeaders = () => (FITS_A_HEADER.test(key) ? { Authorization: `Bearer ${key}` } : {});

export const currentKey = () => key;

/**
 * Resolves once another key has been entered. All refused requests wait for the same one.
 * @param {string} refused
 */
export function replaceKey(refused) {
  if (refused !== key) return asking;
  const form = element("key-form");
  const input = element("key", HTMLInputElement);
  asking ??= new Promise((resolve) => {
    element("key-message").textContent = key
      ? "That API key is wrong. Enter it again."
      : "This server needs an API key.";
    form.hidden = false;
    input.select();
    input.focus();
    form.onsubmit = (event) => {
      event.preventDefault();
      key = input.value.trim();
      form.hidden = true;
      asking = null;
      resolve();
    };
  });
  return asking;
}
