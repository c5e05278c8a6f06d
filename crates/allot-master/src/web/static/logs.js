// The panes of the log viewer. Each holds a stretch of one log, which grows at whichever end the reader is near.
import { hasSelectionIn, isPagePaused } from "./live.js";
import { post } from "./session.js";

const FOLLOW_INTERVAL_MS = 500;
const RETRY_INTERVAL_MS = 2000;
// Beyond either of these, the far end of a pane is dropped.
const MOST_LINES = 20000;
const MOST_CHARACTERS = 4e6;
// A follower who falls this far behind skips to the end.
const MOST_BYTES_BEHIND = 1 << 20;

// Megabytes of a progress bar add no line, so after this many such parts the reader must ask for more.
const MOST_EMPTY_PARTS = 8;

function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${+(bytes / 1024 ** power).toFixed(1)} ${["bytes", "KiB", "MiB", "GiB"][power]}`;
}

class Pane {
  constructor(section) {
    this.section = section;
    this.view = section.querySelector(".terminal");
    this.screen = section.querySelector(".screen");
    // What the master last said of the log, and how to go on from the end of what is shown.
    this.excerpt = JSON.parse(section.dataset.excerpt ?? "null");
    this.start = this.excerpt?.start ?? 0;
    // Each part's element, its end in the log if it was read going back, and its size.
    this.parts = [this.measured(section.querySelector(".lines"))];
    this.isFollowing = !("opensAtTop" in section.dataset);
    // Where the reader has asked to go: "beginning" or "end".
    this.jump = this.excerpt ? null : "end";
    this.readAt = 0;
    this.emptyParts = 0;
    this.failure = null;
    this.wake = () => {};
  }

  measured(element, end = null) {
    const text = element.textContent;
    return { element, end, characters: text.length, lines: text.split("\n").length };
  }

  newPart(html, end) {
    return this.measured(Object.assign(document.createElement("pre"), { className: "lines", innerHTML: html }), end);
  }

  get isFull() {
    const sum = (field) => this.parts.reduce((sum, part) => sum + part[field], 0);
    return sum("lines") > MOST_LINES || sum("characters") > MOST_CHARACTERS;
  }

  get pixelsBelow() {
    return this.view.scrollHeight - this.view.scrollTop - this.view.clientHeight;
  }

  get isAtBottom() {
    return this.pixelsBelow < 4;
  }

  get hasEarlier() {
    return this.start > (this.excerpt?.kept_from ?? 0);
  }

  get hasMore() {
    return this.excerpt.end < this.excerpt.length;
  }

  scrollToBottom() {
    this.view.scrollTop = this.view.scrollHeight;
    this.lastTop = this.view.scrollTop;
  }

  async read(fields) {
    const excerpt = await (await post(this.section.dataset.source, { ...fields, q: this.section.dataset.marked })).json();
    // The history's offsets are not the worker's.
    if (this.excerpt && excerpt.is_from_history !== this.excerpt.is_from_history) {
      if (this.section.querySelector(".remark") && !excerpt.is_from_history) location.reload();
      this.jump ??= "end";
    }
    return excerpt;
  }

  showScreen(excerpt) {
    this.excerpt = excerpt;
    this.readAt = Date.now();
    if (this.shownScreen !== excerpt.screen) this.screen.innerHTML = this.shownScreen = excerpt.screen;
    this.section.classList.toggle("blank", this.view.textContent === "");
  }

  async replaceAll(fields) {
    const excerpt = await this.read(fields);
    for (const part of this.parts) part.element.remove();
    [this.parts, this.start] = [[this.newPart(excerpt.lines)], excerpt.start];
    this.screen.before(this.parts[0].element);
    this.showScreen(excerpt);
  }

  async goTo(place) {
    await this.replaceAll(place === "end" ? {} : { from: 0 });
    if (this.jump === place) this.jump = null;
    this.isFollowing = place === "end";
    if (this.isFollowing) this.scrollToBottom();
    else this.view.scrollTop = 0;
  }

  async readEarlier() {
    const excerpt = await this.read({ before: this.start });
    if (this.jump) return;
    const [part, height, top] = [this.newPart(excerpt.lines, this.start), this.view.scrollHeight, this.view.scrollTop];
    this.parts.unshift(part);
    this.emptyParts = part.lines > 3 ? 0 : this.emptyParts + 1;
    this.view.prepend(part.element);
    this.section.classList.toggle("blank", this.view.textContent === "");
    this.lastTop = this.view.scrollTop = top + this.view.scrollHeight - height;
    [this.start, this.excerpt.kept_from] = [excerpt.start, excerpt.kept_from];
    // Only a part that was read going back ends at a place from which to go on.
    while (this.isFull && !this.isFollowing && this.parts.length > 2 && this.parts[1].end !== null) {
      this.parts.pop().element.remove();
      while (this.parts.at(-1).end === null) this.parts.pop().element.remove();
      this.showScreen({ ...this.excerpt, end: this.parts.at(-1).end, state: "", screen: "" });
    }
  }

  async readLater() {
    if (this.isFull) {
      await this.replaceAll({ until: this.excerpt.end });
      return this.scrollToBottom();
    }
    const wasFollowing = this.isFollowing;
    const excerpt = await this.read({ from: this.excerpt.end, state: this.excerpt.state });
    // The event for a scroll comes only with the next frame.
    this.noteScroll();
    // The reader has scrolled up meanwhile, and nothing must move.
    if (this.jump || (wasFollowing && !this.isFollowing)) return;
    const isCutOff = excerpt.start > this.excerpt.end;
    if (isCutOff || (this.isFollowing && excerpt.length - excerpt.end > MOST_BYTES_BEHIND)) return (this.jump = "end");
    if (excerpt.lines) {
      this.parts.push(this.newPart(excerpt.lines));
      this.screen.before(this.parts.at(-1).element);
    }
    const wasAtEnd = this.isAtBottom && !this.hasMore;
    this.showScreen(excerpt);
    if (this.isFollowing || wasAtEnd) {
      this.isFollowing = true;
      this.scrollToBottom();
    }
  }

  // The next thing to do, if there is any.
  nextStep() {
    if (this.jump) return () => this.goTo(this.jump);
    if (document.hidden) return null;
    // A pane with nothing in it has no height.
    const nearby = Math.max(this.view.clientHeight, 1);
    const mayChangeEnd = !hasSelectionIn(this.view) && (this.isFull ? this.isAtBottom : this.pixelsBelow < nearby);
    const mayGrow = !this.excerpt.has_ended && !isPagePaused() && this.isAtBottom;
    if (mayChangeEnd && mayGrow && Date.now() - this.readAt >= FOLLOW_INTERVAL_MS) return () => this.readLater();
    if (this.view.scrollTop < nearby && this.hasEarlier && this.emptyParts < MOST_EMPTY_PARTS) return () => this.readEarlier();
    if (mayChangeEnd && this.hasMore && !(this.isFollowing && isPagePaused())) return () => this.readLater();
    return null;
  }

  describe() {
    if (this.failure) return this.failure;
    const { kept_from, length, end, has_ended, is_from_history } = this.excerpt;
    const isOwnFile = this.view.id !== "output";
    const notes = [];
    if (this.section.classList.contains("blank") && !this.hasMore && !this.hasEarlier) notes.push("nothing");
    else if (isOwnFile) notes.push(this.hasMore ? `up to ${size(end)} of ${size(length)}` : size(length));
    if (kept_from > 0) notes.push(isOwnFile ? `the first ${size(kept_from)} are not kept` : "its beginning may not be kept");
    if (is_from_history) notes.push("from the history");
    if (has_ended) notes.push("ended");
    else notes.push(this.isFollowing && !isPagePaused() && !hasSelectionIn(this.view) ? "following" : "not following");
    return notes.join(" · ");
  }

  noteScroll() {
    if (this.view.scrollTop < this.lastTop && !this.isAtBottom) this.isFollowing = false;
    else if (this.isAtBottom && this.excerpt && !this.hasMore) this.isFollowing = true;
    this.lastTop = this.view.scrollTop;
    this.wake();
  }

  request(place) {
    this.emptyParts = 0;
    if (place !== "earlier") this.jump = place;
    this.wake();
  }

  async run() {
    if (this.isFollowing) this.scrollToBottom();
    this.view.addEventListener("scroll", () => this.noteScroll());
    new ResizeObserver(() => this.isFollowing && this.scrollToBottom()).observe(this.view);
    for (const button of this.section.querySelectorAll("[data-goes-to]")) {
      button.addEventListener("click", () => this.request(button.dataset.goesTo));
    }
    while (this.section.isConnected) {
      const step = this.nextStep();
      try {
        await step?.();
        if (step) this.failure = null;
      } catch (error) {
        this.failure = error.name === "Error" ? error.message : "the master does not answer";
      }
      this.section.querySelector(".position").textContent = this.describe();
      this.section.querySelector("[data-goes-to=earlier]").hidden = !this.hasEarlier || this.emptyParts < MOST_EMPTY_PARTS;
      if (step && !this.failure) continue;
      await new Promise((resolve) => {
        this.wake = this.failure ? () => {} : resolve;
        setTimeout(resolve, this.failure ? RETRY_INTERVAL_MS : FOLLOW_INTERVAL_MS / 2);
      });
    }
  }
}

export function followLogs() {
  const panes = [...document.querySelectorAll("section.log")].map((section) => new Pane(section));
  for (const pane of panes) pane.run();
  addEventListener("keydown", (event) => {
    // Nothing has the focus on a new page, and these keys would then scroll nothing.
    if (event.target === document.body && /^(Page|Arrow)(Up|Down)$/.test(event.key)) {
      panes.find((pane) => !pane.section.classList.contains("blank"))?.view.focus();
    }
    const place = { Home: "beginning", End: "end" }[event.key];
    if (!place || panes.length === 0 || event.target.closest("input, select, dialog")) return;
    event.preventDefault();
    const focused = panes.filter((pane) => pane.section.contains(event.target));
    for (const pane of focused.length > 0 ? focused : panes) pane.request(place);
  });
}
