/** What the user is told when something fails. */

import { button, fill } from "./dom.js";

/** An error whose message was written for the user. */
export class Problem extends Error {}

/**
 * Runs what the user asked for, and offers to run it again if it fails.
 * @param {() => Promise<unknown>} action
 */
export async function attempt(action) {
  try {
    await action();
  } catch (error) {
    if (error instanceof DOMException && error.name === "AbortError") return;
    if (!(error instanceof Problem)) reportError(error);
    const text = error instanceof Problem ? error.message : "The page could not do that.";
    const again = button("Try again", () => {
      fill("error");
      attempt(action);
    });
    fill("error", `${text} `, again);
  }
}
