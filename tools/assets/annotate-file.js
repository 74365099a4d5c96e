// Keeps the points file equal to what the page shows, and says whenever it is not.
const $ = (selector) => document.querySelector(selector);
const DRAFT = `unsaved at ${location.pathname}`; // outlives a reload

export class Refusal extends Error {}

export async function ask(path, body) {
  const reply = await fetch(path, body && { method: "POST", body: JSON.stringify(body) }).catch(() => {
    throw new Error("The command has stopped, or cannot be reached.");
  });
  if (!reply.ok) throw new Refusal(await reply.text());
  return reply.json();
}

export class PointsFile {
  #expected; // what the file may hold now, as far as this tab knows
  #isWriting = false;
  #hasConflict = false;

  constructor({ file, frames }, onLoad) {
    const draft = JSON.parse(sessionStorage.getItem(DRAFT));
    Object.assign(this, { name: file, frames: draft?.frames ?? frames });
    this.#expected = draft?.expected ?? [frames];
    const resolve = (keepMine) => async () => {
      const theirs = (await ask("state")).frames;
      [this.#expected, this.#hasConflict] = [[theirs], false];
      if (keepMine) this.save(this.frames);
      else onLoad(theirs);
    };
    [$("#theirs").onclick, $("#mine").onclick] = [resolve(false), resolve(true)];
    onbeforeunload = (event) => { if ($("#saved").className === "error") event.preventDefault(); };
    onfocus = async () => {
      const [known, now] = [this.#expected, (await ask("state")).frames];
      if (known === this.#expected && this.#isSaved() && !same(now, this.frames)) this.#conflict();
    };
    this.save(this.frames);
  }

  async save(frames) {
    this.frames = frames;
    this.#keepDraft();
    if (this.#hasConflict) return this.#conflict();
    if (this.#isWriting) return;
    this.#isWriting = true;
    try {
      while (!this.#isSaved()) {
        const [expected, frames] = [this.#expected, this.frames];
        this.#expected = [...expected.filter((each) => !same(each, frames)), frames];
        this.#keepDraft();
        this.#say("Saving…", "faint");
        if (!(await ask("save", { frames, expected: this.#expected })).saved) return this.#conflict();
        this.#expected = [frames];
      }
      sessionStorage.removeItem(DRAFT);
      this.#say(this.frames.length ? `Saved in ${this.name}.` : `Each change is saved in ${this.name}.`, "good");
    } catch (error) {
      this.#say(`Not saved. ${error.message}`, "error");
      if (!(error instanceof Refusal)) setTimeout(() => this.save(this.frames), 2000);
    } finally {
      this.#isWriting = false;
    }
  }

  #isSaved() {
    return this.#expected.length === 1 && same(this.#expected[0], this.frames);
  }

  #keepDraft() {
    sessionStorage.setItem(DRAFT, JSON.stringify({ frames: this.frames, expected: this.#expected }));
  }

  #conflict() {
    this.#hasConflict = true;
    this.#say(`Not saved. Another tab or program has changed ${this.name}.`, "error");
  }

  #say(text, kind) {
    if (kind === "faint" && $("#saved").className === "error") return; // until a retry works
    Object.assign($("#saved"), { textContent: text, className: kind });
    $("#theirs").hidden = $("#mine").hidden = !this.#hasConflict;
    const content = encodeURIComponent(JSON.stringify({ frames: this.frames }));
    Object.assign($("#download"), { hidden: kind !== "error", download: this.name, href: `data:application/json,${content}` });
  }
}

export const same = (first, second) => JSON.stringify(first) === JSON.stringify(second);
