"use strict";
const $ = (selector) => document.querySelector(selector);
const COLORS = ["#e69f00", "#56b4e9", "#009e73", "#f0e442", "#cc79a7", "#d55e00", "#785ef0"];
const GRAB_PX = 10;

let frames = []; // as in the points file
let found = [];
let saved = "[]";
const earlier = []; // for undoing
let shown = null; // {episode, camera, step, image}
let requests = 0; // only the newest frame is shown
let dragged = null;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function ask(path, body) {
  const reply = await fetch(path, body && { method: "POST", body: JSON.stringify(body) });
  if (!reply.ok) throw new Error(await reply.text());
  return reply;
}

function say(text, kind = "") {
  Object.assign($("#status"), { textContent: text, className: kind });
}

async function picture({ episode, camera, step }) {
  const reply = await ask(`frame?${new URLSearchParams({ id: episode, camera, step })}`);
  return createImageBitmap(await reply.blob());
}

const isShown = (frame) => ["episode", "camera", "step"].every((key) => frame[key] === shown[key]);
const clicked = () => frames.find(isShown)?.points ?? {};
const names = (camera = shown.camera) => [
  ...new Set(frames.filter((f) => f.camera === camera).flatMap((f) => Object.keys(f.points))),
];

// What the last search found in a frame, beside what is clicked there.
function marks({ episode, camera, step }, points = {}) {
  const result = found.find((each) => each.episode === episode && each.camera === camera);
  const guesses = (result?.names ?? []).map((name, n) => ({
    name, xy: result.xy[step][n], isLost: !result.visible[step][n],
  }));
  return [
    ...guesses.filter(({ name }) => names(camera).includes(name) && !Object.hasOwn(points, name)),
    ...Object.entries(points).map(([name, xy]) => ({ name, xy, isClick: true })),
  ];
}

function draw(canvas, image, scale, points, camera) {
  Object.assign(canvas, { width: image.width * scale, height: image.height * scale });
  const pen = canvas.getContext("2d");
  pen.imageSmoothingEnabled = scale < 2;
  pen.drawImage(image, 0, 0, canvas.width, canvas.height);
  pen.font = "13px system-ui";
  for (const { name, xy, isClick, isLost } of points) {
    const [x, y] = xy.map((value) => (value + 0.5) * scale); // whole numbers are pixel centres
    const color = COLORS[names(camera).indexOf(name) % COLORS.length];
    const dot = new Path2D();
    dot.arc(x, y, isClick ? 4 : 6, 0, 2 * Math.PI);
    for (const [ink, width] of [["#000", 4], [color, 2]]) {
      Object.assign(pen, { strokeStyle: ink, fillStyle: color, lineWidth: width });
      pen.stroke(dot);
    }
    if (isClick) pen.fill(dot);
    Object.assign(pen, { strokeStyle: "#000", lineWidth: 3 });
    for (const write of [pen.strokeText, pen.fillText]) {
      write.call(pen, isLost ? `${name} (lost)` : name, x + 9, y - 6);
    }
  }
}

function scale() {
  const { offsetWidth, offsetHeight } = $("#viewport");
  return Math.min(offsetWidth / shown.image.width, offsetHeight / shown.image.height) * $("#zoom").value;
}

const drawFrame = () => draw($("#frame"), shown.image, scale(), marks(shown, clicked()), shown.camera);

function refresh() {
  drawFrame();
  const unplaced = names().filter((name) => !Object.hasOwn(clicked(), name));
  $("#placing").replaceChildren(...unplaced.map((name) => new Option(name, name)), new Option("a new point", ""));
  $("#points").replaceChildren(...Object.keys(clicked()).map((name) => {
    const input = element("input", { value: name, ariaLabel: "Name", onchange: () => rename(name, input.value.trim()) });
    input.style.borderLeftColor = COLORS[names().indexOf(name) % COLORS.length];
    return element("li", {}, input, element("button", { onclick: () => remove(name) }, "Remove"));
  }));
  $("#clicked").replaceChildren(...frames.map((frame) => element("button", { className: "link", onclick: () => show(frame) },
    `${frame.episode}, step ${frame.step}: ${Object.keys(frame.points).join(", ")}`)));
  $("#undo").disabled = !earlier.length;
  $("#save").disabled = !frames.length;
}

function change(edit) {
  earlier.push(JSON.stringify(frames));
  edit();
  frames = frames.filter((frame) => Object.keys(frame.points).length);
  say("Not saved yet.");
  refresh();
}

function place(name, xy) {
  const { episode, step, camera } = shown;
  if (!frames.some(isShown)) frames.push({ episode, step, camera, points: {} });
  frames.find(isShown).points = { ...clicked(), [name]: xy };
}

const remove = (name) => change(() => delete clicked()[name]);

function rename(old, name) {
  if (!name || names().includes(name)) {
    refresh();
    return say("Each point needs a name of its own.", "error");
  }
  change(() => frames.filter((frame) => frame.camera === shown.camera).forEach((frame) => {
    frame.points = Object.fromEntries(Object.entries(frame.points).map(([n, xy]) => [n === old ? name : n, xy]));
  }));
}

function undo() {
  if (!earlier.length) return;
  frames = JSON.parse(earlier.pop());
  refresh();
}

async function show({ episode, camera, step }) {
  const request = ++requests;
  const about = await (await ask(`episode?${new URLSearchParams({ id: episode })}`)).json();
  const cameras = Object.keys(about.cameras);
  if (!cameras.length) throw new Error(`Episode ${episode} has no camera.`);
  const wanted = { episode, camera: cameras.includes(camera) ? camera : cameras[0], step: Math.min(step, about.steps - 1) };
  const image = await picture(wanted);
  if (request !== requests) return;
  shown = { ...wanted, image };
  $("#episode").value = episode;
  $("#camera").replaceChildren(...cameras.map((name) => new Option(name, name, false, name === shown.camera)));
  Object.assign($("#step"), { max: about.steps - 1, value: shown.step });
  $("#step-number").value = shown.step;
  $("#instruction").textContent = about.instruction ?? "";
  refresh();
}

async function saveAndFind() {
  const content = JSON.stringify(frames);
  await ask("save", { frames });
  saved = content;
  say("Saved. Looking for the points in the other episodes…", "good");
  found = await (await ask("find", { frames })).json();
  $("#found-title").hidden = false;
  $("#found").replaceChildren(...await Promise.all(found.map(card)));
  const unseen = found.filter((result) => result.names.some((_, n) => !result.visible.some((row) => row[n])));
  say(unseen.length ? `Saved. In ${unseen.length} of ${found.length} clips a point is never found.`
    : "Saved. Every point is found in every episode below.", unseen.length ? "warning" : "good");
  drawFrame();
}

async function card(result) {
  const buttons = await Promise.all([0, result.worst_step].map(async (step) => {
    const [frame, canvas] = [{ ...result, step }, element("canvas")];
    const image = await picture(frame);
    draw(canvas, image, 256 / image.width, marks(frame), result.camera);
    const open = () => show(frame).then(() => $("#editor").scrollIntoView());
    return element("button", { title: `Open step ${step}`, onclick: open }, canvas);
  }));
  const title = element("p", {}, result.episode, element("small", {}, `${result.camera}, confidence ${result.confidence.toFixed(2)}`));
  return element("div", { className: "card" }, title, ...buttons);
}

function position(event) {
  const box = $("#frame").getBoundingClientRect();
  const sides = [shown.image.width, shown.image.height];
  return [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height]
    .map((share, axis) => Math.round(100 * (Math.min(1, Math.max(0, share)) * sides[axis] - 0.5)) / 100);
}

$("#frame").onpointerdown = (event) => {
  if (event.button) return;
  const xy = position(event);
  const near = marks(shown, clicked()).findLast((m) => Math.hypot(m.xy[0] - xy[0], m.xy[1] - xy[1]) * scale() < GRAB_PX);
  let number = 1;
  while (names().includes(`point ${number}`)) number++;
  dragged = near?.name ?? ($("#placing").value || `point ${number}`);
  change(() => place(dragged, near?.isClick ? near.xy : xy));
  event.target.setPointerCapture(event.pointerId);
};
$("#frame").onpointermove = (event) => {
  if (dragged === null) return;
  place(dragged, position(event));
  drawFrame();
};
$("#frame").onlostpointercapture = () => { dragged = null; };
$("#zoom").oninput = () => {
  const viewport = $("#viewport");
  const [x, y] = Object.values(clicked()).at(-1) ?? [shown.image.width / 2, shown.image.height / 2];
  drawFrame();
  viewport.scrollTo(x * scale() - viewport.clientWidth / 2, y * scale() - viewport.clientHeight / 2);
};
$("#episode").onchange = () => show({ ...shown, episode: $("#episode").value, step: 0 });
$("#camera").onchange = () => show({ ...shown, camera: $("#camera").value });
$("#step").oninput = () => show({ ...shown, step: Number($("#step").value) });
$("#undo").onclick = undo;
$("#save").onclick = saveAndFind;
onresize = () => shown && drawFrame();
onkeydown = (event) => {
  if ((event.ctrlKey || event.metaKey) && event.key === "z" && !event.target.matches("#points input")) undo();
};
onbeforeunload = (event) => { if (JSON.stringify(frames) !== saved) event.preventDefault(); };
onunhandledrejection = (event) => say(event.reason.message, "error");

ask("state").then((reply) => reply.json()).then((state) => {
  frames = state.frames;
  saved = JSON.stringify(frames);
  $("#file").textContent = state.file;
  $("#episode").replaceChildren(...state.episodes.map((id) => new Option(id, id)));
  return show(frames[0] ?? { episode: state.episodes[0], step: 0 });
});
