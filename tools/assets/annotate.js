import { PointsFile, ask, same } from "./annotate-file.js";

const $ = (selector) => document.querySelector(selector);
const COLORS = ["#e69f00", "#56b4e9", "#00c48c", "#f0e442", "#e58fc0", "#ff7a2f", "#a08cff"];
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

let file; // its frames are never changed in place
let problems; // by episode, why its clicks cannot be used
let search = { results: [] };
let shown; // {episode, camera, step, size}
let requests = 0; // only the newest frame is shown
let selected = null; // the name of the point that was touched last
let placing = null; // the user's choice; "" is a new point
let isDragging = false;
let lastGesture = null; // its further changes are undone together
const earlier = [];

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const link = (text, onclick, id = "") => element("button", { className: "link", onclick, id }, text);
const address = ({ episode, camera, step }) => `frame?${new URLSearchParams({ id: episode, camera, step })}`;
const isAt = (place) => (frame) => ["episode", "camera", "step"].every((key) => frame[key] === place[key]);
const clicked = (place = shown) => new Map(Object.entries(file.frames.find(isAt(place))?.points ?? {}));
const names = (camera = shown.camera) => [
  ...new Set(file.frames.filter((f) => f.camera === camera).flatMap((f) => Object.keys(f.points))),
];
const color = (name, camera) => COLORS[names(camera).indexOf(name) % COLORS.length];

// Editing

function change(frames, gesture = null) {
  if (!gesture || gesture !== lastGesture) earlier.push(file.frames);
  lastGesture = gesture;
  file.save(frames.filter((frame) => Object.keys(frame.points).length));
  $("#error").textContent = "";
  drawSummary();
}

// `edit` maps the [name, xy] pairs of each of the chosen frames.
const edited = (isChosen, edit, frames = file.frames) => frames.map((frame) => (
  isChosen(frame) ? { ...frame, points: Object.fromEntries(edit(Object.entries(frame.points))) } : frame));
const onCamera = (frame) => frame.camera === shown.camera;
const without = (name) => (pairs) => pairs.filter(([other]) => other !== name);

// With null for `xy`, the point does not show in this frame.
function place(name, xy, gesture) {
  const { episode, step, camera, size } = shown;
  const inside = xy?.map((value, axis) => Math.round(100 * Math.min(size[1 - axis] - 0.5, Math.max(-0.5, value))) / 100) ?? null;
  const frames = file.frames.some(isAt(shown)) ? file.frames : [...file.frames, { episode, step, camera, points: {}, size }];
  selected = name;
  change(edited(isAt(shown), (pairs) => [...pairs, [name, inside]], frames), gesture);
}

function placeNext(xy) {
  let number = 1;
  while (names().includes(`point ${number}`)) number++;
  place($("#placing").value || `point ${number}`, xy);
  draw();
}

function rename(old, name, gesture) {
  const isFree = name === old || (name && !names().includes(name));
  if (isFree) change(edited(onCamera, (pairs) => pairs.map(([n, xy]) => [n === old ? name : n, xy])), gesture);
  else $("#error").textContent = "Each point needs a name of its own.";
  return selected = isFree ? name : old;
}

function undo() {
  if (!earlier.length) return;
  lastGesture = null;
  file.save(earlier.pop());
  draw();
}

// Drawing

// What is clicked in a frame, and what the search found of the rest.
function marks(frame) {
  const result = search.results.find((each) => each.episode === frame.episode && each.camera === frame.camera);
  const [own, step] = [clicked(frame), frame.step];
  return names(frame.camera).flatMap((name) => {
    if (own.has(name)) return own.get(name) ? [{ name, xy: own.get(name), kind: "click" }] : [];
    const n = result?.xy[step] ? result.names.indexOf(name) : -1;
    return n < 0 ? [] : [{ name, xy: result.xy[step][n], kind: result.visible[step][n] ? "found" : "lost" }];
  });
}

function moveMark(mark, xy, size) {
  const [x, y] = xy.map((value, axis) => (value + 0.5) / size[1 - axis]); // whole numbers are pixel centres
  Object.assign(mark.style, { left: `${100 * x}%`, top: `${100 * y}%` });
  mark.classList.toggle("right", x > 0.5);
  mark.classList.toggle("top", y < 0.2);
}

function markOf(tag, { name, xy, kind }, { camera, size }) {
  const mark = element(tag, { className: `mark ${kind}` }, element("span", {}, kind === "lost" ? `${name} (lost)` : name));
  mark.style.color = color(name, camera);
  moveMark(mark, xy, size);
  return mark;
}

// The keyboard's focus stays with the control of the same id.
function refill(selector, children) {
  const focused = $(selector).contains(document.activeElement) && document.activeElement.id;
  $(selector).replaceChildren(...children);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

function handle(point) {
  const { name, xy } = point;
  const mark = Object.assign(markOf("button", point, shown), { id: `mark of ${name}` });
  mark.onfocus = () => { selected = name; };
  mark.onpointerdown = (down) => {
    if (down.button) return;
    const grip = position(down).map((value, axis) => xy[axis] - value);
    isDragging = true;
    mark.setPointerCapture(down.pointerId);
    mark.onpointermove = (move) => {
      if (move.clientX === down.clientX && move.clientY === down.clientY) return;
      place(name, position(move).map((value, axis) => value + grip[axis]), down);
      moveMark(mark, clicked().get(name), shown.size);
    };
  };
  mark.onlostpointercapture = () => { isDragging = false; draw(); };
  mark.onkeydown = (event) => {
    if (!ARROWS[event.key]) return;
    event.preventDefault();
    place(name, xy.map((value, axis) => value + ARROWS[event.key][axis] * (event.shiftKey ? 10 : 1)), `nudging ${name}`);
    draw();
  };
  return mark;
}

const drawMarks = () => isDragging || refill("#frame div", marks(shown).map(handle));

// Typing redraws everything but this list, so that neither the caret nor a click is lost.
function row(name, number) {
  const xy = clicked().get(name);
  const title = element("input", { className: "name", id: `name ${number}`, value: name, ariaLabel: "Name" });
  let before = name;
  title.style.borderLeftColor = color(name);
  title.onfocus = () => { before = selected = name; };
  title.oninput = () => { name = rename(name, title.value.trim(), title); drawMarks(); };
  title.onchange = () => { if (title.value.trim() !== name) { title.value = before; title.oninput(); } };
  const axes = ["x", "y"].map((axis, n) => element("input", {
    type: "number", step: "any", id: `${axis} ${number}`, ariaLabel: axis, placeholder: axis, value: xy?.[n] ?? "",
    oninput: () => {
      if (axes.every((input) => input.value)) place(name, axes.map((input) => input.valueAsNumber), axes);
      drawMarks();
    },
    onchange: () => { axes[n].value = clicked().get(name)?.[n] ?? axes[n].value; },
  }));
  const then = (action) => () => { action(); draw(); };
  const isElsewhere = file.frames.some((f) => onCamera(f) && !isAt(shown)(f) && Object.hasOwn(f.points, name));
  const actions = [
    xy === null ? "Does not show here." : isElsewhere && link("Does not show here", then(() => place(name, null))),
    isElsewhere && clicked().has(name) && link("Remove from this frame", then(() => change(edited(isAt(shown), without(name))))),
    link(isElsewhere ? "Remove from all frames" : "Remove", then(() => change(edited(onCamera, without(name))))),
  ];
  return element("li", {}, title, ...axes, element("div", { className: "faint" }, ...actions.filter(Boolean)));
}

function clickedFrame(frame) {
  const text = `${frame.episode}, ${frame.camera}, step ${frame.step}: ${Object.keys(frame.points).join(", ")}`;
  if (!Object.hasOwn(problems, frame.episode)) return element("li", {}, link(text, () => show(frame)));
  const remove = () => { change(file.frames.filter((each) => !isAt(frame)(each))); draw(); };
  return element("li", { className: "warning" }, `${text}. ${problems[frame.episode]} `, link("Remove these clicks", remove));
}

function drawSummary() {
  const choice = [...names(), ""].includes(placing) ? placing : names().find((name) => !clicked().has(name)) ?? "";
  $("#placing").replaceChildren(...[...names(), ""].map((name) => new Option(name || "a new point", name, false, name === choice)));
  $("#clicked").replaceChildren(...file.frames.map(clickedFrame));
  $("#undo").disabled = !earlier.length;
  const isCurrent = same(search.frames, file.frames);
  $("#find").disabled = !file.frames.length || (isCurrent && !search.error);
  Object.assign($("#progress"), { hidden: !search.running, value: search.share ?? 0 });
  const unseen = search.results.filter((result) => result.unseen.length).length;
  const [text, kind] = !search.frames ? ["", ""]
    : search.error ? [search.error, "error"]
    : !isCurrent ? ["The points have changed since the last search. Find them again.", "warning"]
    : search.running ? [search.stage, "faint"]
    : unseen ? [`In ${unseen} of ${search.results.length} clips a point is never found.`, "warning"]
    : ["Every point is found in every clip below.", "good"];
  Object.assign($("#status"), { textContent: text, className: kind });
}

function draw() {
  drawMarks();
  refill("#points", names().map(row));
  drawSummary();
}

async function show({ episode, camera, step }) {
  const request = ++requests;
  try {
    const about = await ask(`episode?${new URLSearchParams({ id: episode })}`);
    const cameras = Object.keys(about.cameras);
    const wanted = { episode, camera: cameras.includes(camera) ? camera : cameras[0], step: Math.min(step, about.steps - 1) };
    const reply = await fetch(address(wanted));
    if (!reply.ok) throw new Error(await reply.text());
    const [image, picture] = [$("#frame img"), await reply.blob()];
    if (request !== requests) return;
    URL.revokeObjectURL(image.src);
    Object.assign(image, { src: URL.createObjectURL(picture), alt: `${episode}, ${wanted.camera}, step ${wanted.step}` });
    shown = { ...wanted, size: about.cameras[wanted.camera] };
    $("#viewport").style.setProperty("--aspect", shown.size[1] / shown.size[0]);
    $("#camera").replaceChildren(...cameras.map((name) => new Option(name, name)));
    $("#step").max = about.steps - 1;
    [$("#instruction").textContent, $("#error").textContent] = [about.instruction ?? "", ""];
    draw();
  } catch (error) {
    $("#error").textContent = error.message;
  }
  if (request !== requests || !shown) return;
  for (const key of ["episode", "camera", "step"]) $(`#${key}`).value = shown[key];
  $("#step-number").value = shown.step;
}

// Searching

const cards = new Map(); // kept from one draft to the next, with their pictures

function card(result) {
  const key = JSON.stringify([result.episode, result.camera]);
  if (!cards.has(key)) {
    const picture = () => element("button", { className: "picture" }, element("img", { loading: "lazy" }), element("div"));
    cards.set(key, element("div", { className: "card" }, element("p"), picture(), picture()));
  }
  const [title, ...buttons] = cards.get(key).children;
  const notes = [result.camera, `confidence ${result.confidence.toFixed(2)}`, ...result.unseen.map((name) => `no ${name}`)];
  title.replaceChildren(result.episode, element("small", {}, notes.join(", ")));
  [0, result.worst_step].forEach((step, n) => {
    const [frame, [image, layer]] = [{ ...result, step }, buttons[n].children];
    if (image.getAttribute("src") !== address(frame)) image.src = address(frame);
    Object.assign(image, { alt: `Step ${step}` }).style.aspectRatio = result.size[1] / result.size[0];
    layer.replaceChildren(...marks(frame).map((point) => markOf("span", point, result)));
    const onclick = () => show(frame).then(() => $("#editor").scrollIntoView());
    Object.assign(buttons[n], { hidden: n > 0 && result.xy.length === 1, title: `Open step ${step}`, onclick });
  });
  return cards.get(key);
}

let polls = 0; // a newer search ends the polling of an older one

async function watch() {
  for (const poll = ++polls; ; await new Promise((wake) => setTimeout(wake, 400))) {
    const news = await ask(`search?since=${search.version ?? -1}`).catch((error) => ({ running: false, error: error.message }));
    if (poll !== polls) return;
    search = { ...search, ...news };
    if (news.results) {
      $("#found-title").hidden = !search.results.length;
      $("#found").replaceChildren(...search.results.map(card));
      $("#failures").replaceChildren(...search.failures.map((text) => element("li", {}, text)));
      drawMarks();
    }
    if (news.results || !search.running) drawSummary();
    $("#progress").value = search.share ?? 0;
    if (!search.running) return;
  }
}

async function find() {
  polls++;
  search = { ...search, frames: file.frames, running: true, share: 0, stage: "Starting…", error: null };
  drawSummary();
  try {
    await ask("find", { frames: file.frames });
  } catch (error) {
    Object.assign(search, { running: false, error: error.message });
    return drawSummary();
  }
  await watch();
}

// Controls

function position({ clientX, clientY }) {
  const box = $("#frame").getBoundingClientRect();
  return [(clientX - box.left) / box.width * shown.size[1] - 0.5, (clientY - box.top) / box.height * shown.size[0] - 0.5];
}

function middle() {
  const box = $("#viewport").getBoundingClientRect();
  return position({ clientX: box.left + box.width / 2, clientY: box.top + box.height / 2 });
}

// A swipe that scrolls is no click.
$("#frame img").onclick = (event) => placeNext(position(event));
$("#add").onclick = () => { placeNext(middle()); document.getElementById(`mark of ${selected}`).focus(); };
$("#placing").onchange = () => { placing = $("#placing").value; };
$("#zoom").oninput = () => {
  const [viewport, frame] = [$("#viewport"), $("#frame")];
  const [x, y] = marks(shown).find(({ name }) => name === selected)?.xy ?? middle();
  frame.style.setProperty("--zoom", $("#zoom").value);
  const scale = frame.offsetWidth / shown.size[1];
  viewport.scrollTo((x + 0.5) * scale - viewport.clientWidth / 2, (y + 0.5) * scale - viewport.clientHeight / 2);
};
$("#episode").onchange = () => show({ ...shown, episode: $("#episode").value, step: 0 });
$("#camera").onchange = () => show({ ...shown, camera: $("#camera").value });
$("#step").oninput = () => show({ ...shown, step: Number($("#step").value) });
$("#undo").onclick = undo;
$("#find").onclick = find;
onkeydown = (event) => {
  if ((event.ctrlKey || event.metaKey) && event.key === "z" && !event.target.matches("#points input")) undo();
};
onunhandledrejection = (event) => { $("#error").textContent = event.reason.message; };

ask("state").then(async (state) => {
  problems = state.problems;
  file = new PointsFile(state, (frames) => { change(frames); draw(); });
  $("#episode").replaceChildren(...state.episodes.map((id) => new Option(id, id)));
  const usable = file.frames.filter((frame) => !Object.hasOwn(problems, frame.episode));
  for (const frame of [...usable, ...state.episodes.map((episode) => ({ episode, step: 0 }))]) {
    if (!shown) await show(frame);
  }
  if (shown) await watch();
});
