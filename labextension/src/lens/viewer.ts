/** The lens with no kernel, on what api/snapshot.py saved. */
import { asDamage, openSaved } from "../offline";
import type { Page } from "../shared/context";
import { Lens } from "./lens";
import { mountLens } from "./shell";

/** Throws an error that is fit to show if the data is not a snapshot that this code can read. */
export function mount(page: Page, data: unknown): void {
  const { opening, request } = openSaved(data);
  // A teacher's link can end in "#quiz", so that no answer shows before the first guess.
  const quiz = location.hash === "#quiz";
  asDamage(() => mountLens(new Lens(page, opening, request, undefined, quiz)));
}
