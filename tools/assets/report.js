"use strict";
// Text from the data reaches the page only as text nodes and attribute values, never as markup.

const $ = (selector) => document.querySelector(selector);
const readData = (id) => JSON.parse(document.getElementById(id).textContent);
const report = readData("report");
const sampled = new Set(report.samples.map((sample) => sample.index));

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child !== null));
  return node;
}
const html = (tag, attributes = {}, ...children) =>
  build(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function bytes(base64) {
  const text = atob(base64);
  const decoded = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) decoded[i] = text.charCodeAt(i);
  return decoded.buffer;
}

function number(value, digits = 4) {
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-3 || size >= 1e7)) return value.toExponential(digits - 3);
  return String(size >= 10 ** digits ? Math.round(value) : Number(value.toPrecision(digits)));
}
const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) {
    if (!groups.has(key(item))) groups.set(key(item), []);
    groups.get(key(item)).push(item);
  }
  return groups;
}

// Findings

const findingsOf = groupBy(report.findings, (finding) => finding.episode);
const episodeAt = new Map(report.episodes.map((episode) => [episode.index, episode]));
const badge = (finding) => html("span", { class: `badge ${finding.severity}` }, finding.kind);

/** A link to the player if the episode is in it, and plain text otherwise. */
function episodeLink({ episode: index, step, key, column }, label) {
  if (!sampled.has(index)) return html("span", {}, label);
  const onclick = () => {
    player.visit(index, step ?? 0);
    player.pointAt(key, column);
  };
  return html("button", { class: "link", onclick }, label);
}

function placeOf(finding, withEpisode) {
  const place = [
    withEpisode && finding.episode !== null ? `episode ${finding.episode}` : null,
    finding.key,
    finding.step === null ? null : `step ${finding.step}`,
  ].filter(Boolean).join(" · ");
  return place && `${place}:`;
}

function findingItem(finding, inPlayer) {
  const place = placeOf(finding, !inPlayer);
  return html("li", {},
    inPlayer ? badge(finding) : null,
    place ? episodeLink(finding, place) : null,
    html("span", { class: "faint" }, finding.message));
}

function showFindings() {
  const listed = 500;
  $("#findings-note").textContent = report.findings.length ? "from trackpolicy check" : "";
  for (const findings of groupBy(report.findings, (f) => `${f.severity} ${f.kind}`).values()) {
    const episodes = new Set(findings.map((f) => f.episode).filter((index) => index !== null));
    const rest = findings.length - listed;
    $("#kinds").append(html("details", { class: "card" },
      html("summary", {}, badge(findings[0]),
        episodes.size ? count(episodes.size, "episode") : "whole data set",
        html("small", {}, findings.length > 1 ? "such as " : "", placeOf(findings[0], true), " ",
          findings[0].message)),
      html("ul", { class: "findings" },
        findings.slice(0, listed).map((finding) => findingItem(finding, false)),
        rest > 0 ? html("li", {}, `and ${rest} more, which trackpolicy check --json lists`) : null)));
  }
  if (!report.findings.length) {
    $("#kinds").append(html("div", { class: "card good" }, "trackpolicy check finds nothing."));
  }
}

// Player

const HIDDEN = -32768; // in place of a position, where a point is not visible
const TRAIL = 8; // steps

class Player {
  video = $("#stage video");
  canvas = $("#stage canvas");
  switches = new Map(); // track sets that the reader turned on or off, kept across episodes

  constructor() {
    const { video } = this;
    const toggle = () => {
      if (!video.paused) return video.pause();
      if (this.step === this.episode.length - 1) this.seek(0);
      video.play().catch(() => {}); // it rejects when a pause comes first
    };
    $("#play").onclick = this.canvas.onclick = toggle;
    $("#scrub").oninput = (event) => this.seek(Number(event.target.value));
    $("#speed").onchange = (event) => {
      video.playbackRate = video.defaultPlaybackRate = Number(event.target.value);
    };
    video.onplay = () => ($("#play").textContent = "Pause");
    video.onemptied = () => ($("#play").textContent = "Play");
    video.onpause = () => {
      $("#play").textContent = "Play";
      // The picture may have stopped a frame after the last callback.
      const stopped = video.paused && video.readyState && !video.seeking;
      if (stopped) this.seek(Math.floor(video.currentTime * this.episode.rate));
    };
    video.onloadedmetadata = () => this.seek(this.step);
    video.onseeked = () => {
      if (this.seekWaits) this.seekVideo();
      else if (video.paused) this.drawTracks(this.step);
    };
    video.onerror = () => ($("#clock").textContent = "This browser cannot play H.264 video.");
    $("#copy").onclick = () => this.copyLink();
    this.takeKeys(toggle);
    new ResizeObserver(() => this.episode && this.drawTracks(this.step)).observe(this.canvas);
    this.followPlayback();
  }

  /** While the player is on screen. A control keeps its keys only if Tab led to it, or it takes text. */
  takeKeys(toggle) {
    let tabbed = false;
    document.addEventListener("pointerdown", () => (tabbed = false));
    document.addEventListener("keydown", ({ key }) => (tabbed ||= key === "Tab"));
    document.addEventListener("keydown", (event) => {
      const move = { ArrowLeft: -1, ArrowRight: 1, " ": 0 }[event.key];
      const { top, bottom } = $("#panes").getBoundingClientRect();
      const taken = event.target.matches(tabbed ? "button, input, select, summary" : "#filter");
      const modified = event.altKey || event.ctrlKey || event.metaKey;
      if (move === undefined || taken || modified || bottom <= 0 || top >= innerHeight) return;
      event.preventDefault();
      $("#deck").focus({ preventScroll: true }); // or the key's release would click a button
      if (move) this.seek(this.step + move);
      else toggle();
    });
  }

  /** The frame callback gives the time of the very frame on screen, so tracks never lag it. */
  followPlayback() {
    const { video } = this;
    const follow = (step) => {
      if (video.paused || video.seeking) return;
      this.show(step);
      this.drawTracks(this.step);
    };
    const hasFrames = () => video.requestVideoFrameCallback && !$("#stage").hidden;
    const onFrame = (_, frame) => {
      if (hasFrames()) follow(Math.round(frame.mediaTime * this.episode.rate));
      video.requestVideoFrameCallback(onFrame);
    };
    video.requestVideoFrameCallback?.(onFrame);
    const poll = () => {
      if (video.paused || hasFrames()) return;
      follow(Math.floor(video.currentTime * this.episode.rate));
      requestAnimationFrame(poll);
    };
    video.onplaying = poll;
  }

  open(index, step = 0) {
    if (index !== this.index) this.load(index);
    this.seek(step);
    $("#notice").textContent = "";
  }

  /** Open it, and bring the reader there. */
  visit(index, step = 0) {
    this.open(index, step);
    $("#player").scrollIntoView();
    $("#deck").focus({ preventScroll: true });
  }

  pointAt(key, column) {
    for (const trace of this.traces) {
      const named = trace.row.classList.toggle("named", trace.key === key && trace.column === column);
      if (named) trace.row.scrollIntoView({ block: "nearest" });
    }
  }

  link() {
    const switches = [...this.switches].map(([name, on]) => [on ? "on" : "off", name]);
    return `#${new URLSearchParams([["episode", this.index], ["step", this.step], ...switches])}`;
  }

  async copyLink() {
    history.replaceState(null, "", this.link());
    try {
      await navigator.clipboard.writeText(location.href);
      $("#copy").textContent = "Copied";
    } catch {
      $("#notice").textContent = "The browser refused. Copy the link from its address bar.";
    }
  }

  /** The episode is a position or an id. */
  followLink(hash) {
    const link = new URLSearchParams(hash.slice(1));
    const wanted = link.get("episode");
    if (wanted === null) return this.open(report.samples[0].index);
    const episode = (/^\d+$/.test(wanted) && episodeAt.get(Number(wanted)))
      || report.episodes.find(({ id }) => id === wanted);
    this.switches = new Map(["on", "off"].flatMap((state) =>
      link.getAll(state).map((name) => [name, state === "on"])));
    this.index = undefined; // so that it loads with those switches
    if (sampled.has(episode?.index)) {
      return this.visit(episode.index, Number.parseInt(link.get("step")) || 0);
    }
    this.visit(report.samples[0].index);
    $("#notice").textContent = (episode
      ? `Episode ${wanted} has no video here: make the report with --episodes ${episode.id}.`
      : `This report has no episode ${wanted}.`) + ` Below is episode ${this.index} instead.`;
  }

  load(index) {
    const episode = (this.episode = readData(`episode-${index}`));
    const { id, instruction } = episodeAt.get(index);
    const findings = findingsOf.get(index) ?? [];
    this.index = index;
    URL.revokeObjectURL(this.video.src);
    this.video.src = URL.createObjectURL(new Blob([bytes(episode.video)], { type: "video/mp4" }));
    for (const button of $("#samples").children) {
      button.setAttribute("aria-pressed", button.value === String(index));
    }
    $("#episode-name").textContent = `Episode ${index} · ${id}`;
    $("#instruction").textContent = instruction ?? "";
    $("#scrub").max = episode.length - 1;
    $("#episode-findings").replaceChildren(...findings.map((f) => findingItem(f, true)));
    $("#marks").replaceChildren(...findings.filter((f) => f.step !== null).map((f) => html("i", {
      class: f.severity, title: f.kind, style: `left: ${(100 * f.step) / (episode.length - 1)}%`,
    })));
    this.layOutStage();
    $("#track-sets").replaceChildren(...episode.trackSets.map((set) => this.trackSwitch(set)));
    this.traces = [];
    $("#plots").replaceChildren(...episode.plots.map((plot) => this.plot(plot)));
    const height = Math.max(30, Math.min(90, 400 / this.traces.length));
    $("#plots").style.setProperty("--trace-height", `${height}px`);
  }

  layOutStage() {
    const { cameras, width, height } = this.episode;
    $("#stage").hidden = !cameras.length;
    $("#stage").style.maxWidth = `${(480 * width) / height}px`;
    this.video.style.aspectRatio = `${width} / ${height}`;
    const sideBySide = cameras.length && this.episode.plots.length && width < 2.2 * height;
    $("#panes").classList.toggle("wide", !sideBySide);
    $("#stage").replaceChildren(this.video, this.canvas, ...cameras.map(({ name, left, top, across }) =>
      html("span", {
        title: name,
        style: `left: ${(100 * left) / width}%; top: ${(100 * top) / height}%;`
          + `max-width: calc(${(100 * across) / width}% - 10px)`,
      }, name)));
  }

  trackSwitch(set) {
    for (const segment of set.segments) segment.xy = new Int16Array(bytes(segment.xy));
    set.on = this.switches.get(set.name) ?? set.on;
    const box = html("input", { type: "checkbox", value: set.name, onchange: () => {
      this.switches.set(set.name, (set.on = box.checked));
      this.drawTracks(this.step);
      this.updateAddress();
    } });
    box.checked = set.on;
    const legend = set.groups.map(({ name, color }) =>
      html("span", {}, html("i", { class: "swatch", style: `background: ${color}` }), name));
    return html("label", {}, box, ` Tracks: ${set.name}`, html("small", {}, set.note, legend));
  }

  /** One trace for each column, each on a scale of its own, since their units differ. */
  plot({ key, note, columns, values }) {
    const { length } = this.episode;
    const all = new Float32Array(bytes(values));
    const rows = columns.map(([column, name], i) => {
      const series = all.subarray(i * length, (i + 1) * length);
      const { path, gaps, low, high } = tracePaths(series);
      const playhead = svg("line", { class: "playhead", y1: 0, y2: 100 });
      const seek = (event) => {
        const { left, width } = event.currentTarget.getBoundingClientRect();
        if (!event.buttons) return;
        event.currentTarget.setPointerCapture(event.pointerId); // a drag may leave the trace
        this.seek(Math.floor(((event.clientX - left) / width) * length));
      };
      const value = html("output");
      const row = html("div", { class: "trace", title: `${name}: ${number(low)} to ${number(high)}` },
        html("span", {}, html("bdi", {}, name)),
        svg("svg", {
          viewBox: `-0.5 0 ${length} 100`, preserveAspectRatio: "none",
          onpointerdown: seek, onpointermove: seek,
        }, svg("path", { d: path }), svg("path", { d: gaps, class: "gap" }), playhead),
        value);
      this.traces.push({ key, column, row, series, playhead, value });
      return row;
    });
    return html("figure", {}, html("figcaption", {}, key, html("small", {}, note)), rows);
  }

  seek(step) {
    this.video.pause();
    this.show(step);
    if (this.video.readyState) this.seekVideo();
    this.updateAddress();
  }

  /** One seek at a time, since Chromium can stall for good on seeks that overlap. */
  seekVideo() {
    this.seekWaits = this.video.seeking;
    // The middle of the frame, where rounding cannot land on a neighbour.
    if (!this.seekWaits) this.video.currentTime = (this.step + 0.5) / this.episode.rate;
  }

  updateAddress() {
    $("#copy").textContent = "Copy link";
    clearTimeout(this.linkTimer); // browsers limit how often the address may change
    this.linkTimer = setTimeout(() => {
      const start = `#episode=${report.samples[0].index}&step=0`;
      const kept = !location.hash || $("#notice").textContent;
      if (!kept || this.link() !== start) history.replaceState(null, "", this.link());
    }, 200);
  }

  show(step) {
    const { length, seconds } = this.episode;
    this.step = step = Math.max(0, Math.min(length - 1, step));
    $("#scrub").value = step;
    // Padded to the width of the last reading, so that the slider beside it keeps its size.
    const pad = (now, last) => String(now).padStart(String(last).length, "\u2007");
    const [now, last] = [seconds?.[step]?.toFixed(2), seconds?.at(-1)?.toFixed(2)];
    const time = now ? ` · ${pad(now, last)} s` : "";
    $("#clock").textContent = `step ${pad(step, length - 1)} / ${length - 1}${time}`;
    for (const { series, playhead, value } of this.traces) {
      playhead.setAttribute("x1", step);
      playhead.setAttribute("x2", step);
      value.textContent = number(series[step]);
    }
  }

  drawTracks(step) {
    const { canvas, episode } = this;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    const pen = canvas.getContext("2d");
    const scale = canvas.width / (episode.width * episode.subpixels);
    for (const set of episode.trackSets.filter((set) => set.on)) {
      for (const segment of set.segments) {
        const now = step - segment.start;
        if (now >= 0 && now < segment.length) drawSegment(pen, segment, set.groups, now, scale);
      }
    }
  }
}

function drawSegment(pen, { xy, groups: groupOf }, groups, now, scale) {
  const points = groupOf.length;
  const at = (frame, point) => {
    const i = 2 * (frame * points + point);
    return xy[i] === HIDDEN ? null : [xy[i] * scale, xy[i + 1] * scale];
  };
  const radius = (points > 100 ? 2.3 : 3) * devicePixelRatio;
  pen.lineCap = pen.lineJoin = "round";
  for (let point = points - 1; point >= 0; point--) {
    if (!at(now, point)) continue;
    pen.fillStyle = pen.strokeStyle = groups[groupOf[point]].color;
    pen.lineWidth = radius / 2;
    pen.beginPath();
    for (let frame = now; frame >= Math.max(0, now - TRAIL) && at(frame, point); frame--) {
      pen.lineTo(...at(frame, point));
    }
    pen.globalAlpha = 0.55;
    pen.stroke();
    pen.globalAlpha = 1;
    pen.beginPath();
    pen.arc(...at(now, point), radius, 0, 2 * Math.PI);
    pen.fill();
    pen.strokeStyle = "#000b";
    pen.lineWidth = radius / 4;
    pen.stroke();
  }
}

/** SVG paths for the values, and for the steps at which they are not finite. */
function tracePaths(series) {
  const finite = series.filter(Number.isFinite);
  const low = finite.reduce((a, b) => Math.min(a, b), finite[0] ?? NaN);
  const high = finite.reduce((a, b) => Math.max(a, b), low);
  let path = "", gaps = "";
  series.forEach((value, step) => {
    const y = high > low ? (88 - (76 * (value - low)) / (high - low)).toFixed(1) : 50;
    if (!Number.isFinite(value)) gaps += `M${step} 10V90`;
    else path += Number.isFinite(series[step - 1]) ? `L${step} ${y}` : `M${step} ${y}h0`;
  });
  return { path, gaps, low, high };
}

function showSamples() {
  $("#watch-note").textContent = `${sampled.size} of ${count(report.episodes.length, "episode")}`;
  for (const { index, thumbnail } of report.samples) {
    const worst = findingsOf.get(index)?.[0];
    $("#samples").append(html("button", { value: index, onclick: () => player.visit(index) },
      thumbnail ? html("img", { src: `data:image/jpeg;base64,${thumbnail}`, alt: "" }) : null,
      `episode ${index}`,
      worst ? html("span", { class: worst.severity, title: worst.kind }, " ●") : null));
  }
  // The event's address, since a pending update may have replaced the page's by now.
  window.onhashchange = (event) => player.followLink(new URL(event.newURL).hash);
  player.followLink(location.hash);
}

// Histograms

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

function histogram({ title, note, unit, edges, counts }) {
  const [width, height, margin] = [250, 90, 40];
  const [slot, tallest] = [width / counts.length, Math.max(...counts)];
  const bar = Math.min(slot - 1, 40);
  const bars = counts.flatMap((n, i) => {
    const rise = n ? Math.max(1.5, (height * n) / tallest) : 0; // so that one outlier still shows
    const range = `${number(edges[i])} to ${number(edges[i + 1])}`;
    return [
      svg("rect", { x: i * slot + (slot - bar) / 2, y: height - rise, width: bar, height: rise }),
      svg("rect", { class: "slot", x: i * slot, width: slot, height },
        svg("title", {}, `${range}: ${count(n, unit)}`)),
    ];
  });
  const [low, high] = [edges[0], edges.at(-1)];
  const ticks = [[0, "start", low], [width / 2, "middle", (low + high) / 2], [width, "end", high]];
  return html("figure", { class: "card" },
    html("figcaption", {}, title, html("small", {}, note)),
    svg("svg", { viewBox: `${-margin} -6 ${width + margin} ${height + 22}` },
      [[0, tallest], [height, 0]].flatMap(([y, n]) => [
        svg("line", { x2: width, y1: y, y2: y }),
        svg("text", { class: "count", x: -5, y: y + 4, "text-anchor": "end" }, compact.format(n)),
      ]),
      svg("text", { transform: `translate(-10 ${height / 2}) rotate(-90)`, "text-anchor": "middle" },
        `${unit}s`),
      bars,
      ticks.filter(([, anchor]) => high > low || anchor === "middle").map(([x, anchor, value]) =>
        svg("text", { x, y: height + 14, "text-anchor": anchor }, number(value, 3)))));
}

// Episode table

function showTable() {
  const page = 200; // rows at a time, so that 100,000 episodes sort and filter at once
  const kinds = (episode) => [...groupBy(findingsOf.get(episode.index) ?? [], (f) => f.kind).values()];
  const gravity = (episode) => (findingsOf.get(episode.index) ?? [])
    .reduce((sum, finding) => sum + (finding.severity === "error" ? 1e6 : 1), 0);
  const columns = [
    { name: "#", value: (e) => e.index, numeric: true },
    { name: "Episode", value: (e) => e.id,
      cell: (e) => episodeLink({ episode: e.index }, sampled.has(e.index) ? `${e.id}\u00a0▸` : e.id) },
    { name: "Instruction", value: (e) => e.instruction },
    { name: "Split", value: (e) => e.split },
    { name: "Steps", value: (e) => e.steps, numeric: true },
    { name: "Seconds", value: (e) => e.seconds, numeric: true, cell: (e) => e.seconds?.toFixed(1) },
    { name: "Findings", value: gravity, descending: true,
      cell: (e) => kinds(e).map((findings) => build(badge(findings[0]), {
        title: findings.map((f) => [f.key, f.message].filter(Boolean).join(": ")).join("\n"),
      }, [])) },
  ].filter((column) => report.episodes.some((episode) => column.value(episode) !== null));
  const collator = new Intl.Collator("en", { numeric: true });
  let [sorted, direction, shown] = [columns[0], 1, page];

  function refresh() {
    // "episode 3", as a finding prints it, is that episode and not any text with a 3 in it.
    const words = $("#filter").value.toLowerCase().match(/episode \d+\b|\S+/g) ?? [];
    const matches = (e) => {
      const found = (findingsOf.get(e.index) ?? []).flatMap((f) => [f.kind, placeOf(f), f.message]);
      const text = [e.id, e.instruction, e.split, "·", ...found].join(" ").toLowerCase();
      return words.every((word) => word === `episode ${e.index}` || text.includes(word));
    };
    const rows = (words.length ? report.episodes.filter(matches) : report.episodes)
      .map((episode) => [sorted.value(episode), episode])
      .sort(([a], [b]) => (a === null) - (b === null)
        || direction * (typeof a === "string" ? collator.compare(a, b) : a - b));
    $("#episodes tbody").replaceChildren(...rows.slice(0, shown).map(([, episode]) =>
      html("tr", {}, columns.map(({ value, cell = value, numeric }) =>
        html("td", numeric ? { class: "number" } : {}, cell(episode) ?? "")))));
    for (const column of columns) {
      const order = direction > 0 ? "ascending" : "descending";
      column.header.setAttribute("aria-sort", column === sorted ? order : "none");
    }
    $("#more").hidden = rows.length <= shown;
    const total = count(report.episodes.length, "episode");
    $("#table-note").textContent = words.length ? `${rows.length} of ${total}` : total;
  }

  for (const column of columns) {
    const onclick = () => {
      direction = column === sorted ? -direction : column.descending ? -1 : 1;
      sorted = column;
      refresh();
    };
    column.header = html("th", column.numeric ? { class: "number" } : {},
      html("button", { class: "link", onclick }, column.name));
    $("#episodes thead tr").append(column.header);
  }
  $("#filter").oninput = refresh;
  $("#more").onclick = () => {
    shown += 5 * page;
    refresh();
  };
  refresh();
}

// The page

$("#name").textContent = report.name;
$("#summary").append(...report.summary.map(([label, value, tone = ""]) =>
  html("div", {}, html("dt", {}, label), html("dd", { class: tone }, value))));
showFindings();
const player = new Player();
$("#distributions-note").textContent = "over every readable episode";
$("#histograms").append(...report.histograms.map(histogram));
showTable();
$("#contents tbody").append(...report.contents.map(([key, type, shape, episodes]) =>
  html("tr", {}, [key, type, shape].map((text) => html("td", {}, text)),
    html("td", { class: "number" }, episodes.toLocaleString("en")))));
const listValues = (columns) => [...groupBy(Object.entries(columns), ([, value]) => value)]
  .map(([value, same]) => html("div", {}, `${number(value)}: ${same.map(([name]) => name).join(", ")}`));
const constants = Object.entries(report.constants).map(([key, own]) => [key, listValues(own)]);
for (const [section, rows] of [["#left-out", report.leftOut], ["#constants", constants]]) {
  $(section).hidden = !rows.length;
  $(`${section} tbody`).append(...rows.map((row) => html("tr", {}, row.map((cell) => html("td", {}, cell)))));
}
// Last, since a link scrolls to the player.
if (sampled.size) showSamples();
else $("#player").hidden = true;
