"use strict";
const byId = (id) => document.getElementById(id);
const task = JSON.parse(byId("task").textContent);
const clips = [...byId("plain").querySelectorAll("audio")].map((audio) => audio.src);
// One player for all clips: a phone lets it start by itself once a tap has started it.
const player = new Audio();
// Without n, s, u and z, which do other things.
const CLASS_KEYS = "123456789abcdefghijklmopqrtvwxy";
// Browsers may give all local files one storage.
const STORAGE_KEY = `novadist-labels-${task.id}`;

// One for each clip so far: a class, task.none, or "" for no answer.
let answers = [];
let stoppedEarly = false;
let unsaved = false;

function restore() {
  try {
    const kept = JSON.parse(localStorage.getItem(STORAGE_KEY));
    if (Array.isArray(kept)) answers = kept.slice(0, clips.length).map(String);
  } catch {
    // keep() tells the listener.
  }
}

function keep() {
  try {
    localStorage.setItem(STORAGE_KEY, JSON.stringify(answers));
  } catch {
    byId("unkept").hidden = false;
  }
}

const isAsking = () => !stoppedEarly && answers.length < clips.length;
const choices = () => [...new Set([...task.classes, ...answers])].filter((name) => name && name !== task.none);

function csvCell(cell) {
  if (typeof cell !== "string") return cell ?? "";
  // A spreadsheet would run this as a formula. Training takes the apostrophe off again.
  const text = /^\s*[=+\-@]/.test(cell) ? `'${cell}` : cell;
  return /[",;]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function csvText() {
  const label = task.header.indexOf("label");
  const rows = task.rows.map((row, number) => row.map((cell, at) => (at === label ? (cell ?? answers[number]) : cell)));
  return [task.header, ...rows].map((row) => `${row.map(csvCell).join(",")}\n`).join("");
}

// With a byte-order mark, or Excel garbles names in other scripts.
const csvFile = () => new File(["\ufeff", csvText()], task.file, { type: "text/csv" });

function element(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

// The second half of a double tap would answer for a clip that nobody has heard.
const onOneTap = (action) => (event) => event.detail > 1 || action();

function classButton(name, number) {
  const button = element("button", "");
  button.append(element("bdi", name));
  if (number < CLASS_KEYS.length) button.append(element("kbd", CLASS_KEYS[number].toUpperCase()));
  button.onclick = onOneTap(() => answer(name));
  return button;
}

function show() {
  const asking = isAsking();
  const given = answers.filter(Boolean).length;
  for (const id of ["asking", "stop"]) byId(id).hidden = !asking;
  for (const id of ["ending", "restart"]) byId(id).hidden = asking;
  for (const id of ["plain", "naming", "trouble"]) byId(id).hidden = true;
  byId("steps").hidden = false;
  byId("undo").disabled = byId("stop").disabled = !answers.length;
  byId("last").replaceChildren();
  if (answers.length) byId("last").append(`Clip ${answers.length}: `, element("bdi", answers.at(-1) || "can’t tell"));
  if (asking) {
    byId("place").textContent = `Clip ${answers.length + 1} of ${clips.length}`;
    byId("progress").value = answers.length;
    byId("play-text").textContent = "Play";
    byId("classes").replaceChildren(...choices().map(classButton));
    player.src = clips[answers.length];
  } else {
    player.pause();
    byId("thanks").textContent = `Thank you! You answered ${given} of ${clips.length}.`;
    byId("resume").hidden = answers.length === clips.length;
    byId("share").hidden = !navigator.canShare?.({ files: [csvFile()] });
    byId("saved").textContent = "";
    byId("text").value = csvText();
  }
  byId(asking ? "play" : "save").focus({ preventScroll: true });
}

function play() {
  player.currentTime = 0;
  // It is refused when the next clip interrupts it. A clip that cannot be played raises the player's error.
  player.play().catch(() => {});
}

function update(newAnswers) {
  answers = newAnswers;
  stoppedEarly = false;
  unsaved = answers.length > 0;
  keep();
  show();
  if (isAsking()) play();
}

const answer = (name) => isAsking() && update([...answers, name]);
const undo = () => answers.length && update(answers.slice(0, -1));

function askForName() {
  byId("naming").hidden = false;
  byId("name").value = "";
  byId("name").focus();
}

function addName() {
  const plain = (name) => name.normalize("NFKC").toLowerCase();
  // Without control characters and marks that turn text around.
  const typed = byId("name").value.replace(/[\s\p{Cc}\u202a-\u202e\u2066-\u2069]+/gu, " ").trim();
  if (typed) answer([...choices(), task.none].find((name) => plain(name) === plain(typed)) ?? typed);
  else byId("name").focus();
}

function cancelName() {
  byId("naming").hidden = true;
  byId("play").focus();
}

function save() {
  // The address is never revoked: a phone reads it only once the listener has agreed to the download.
  Object.assign(element("a", ""), { href: URL.createObjectURL(csvFile()), download: task.file }).click();
  byId("saved").textContent = `Look for ${task.file} among your downloads.`;
  unsaved = false;
}

async function share() {
  try {
    await navigator.share({ files: [csvFile()] });
    unsaved = false;
  } catch (error) {
    if (error.name !== "AbortError") byId("saved").textContent = "That did not work. Save the file, and then send it.";
  }
}

function actionFor(event) {
  if (event.target === byId("name")) return { Enter: addName, Escape: cancelName }[event.key];
  // By its place on the keyboard where a key types no Latin letter or digit, as on Russian and French ones.
  const key = (/^[a-z0-9]$/i.test(event.key) ? event.key : event.code.replace(/^(Key|Digit)/, "")).toLowerCase();
  if (event.ctrlKey || event.metaKey || event.altKey) return key === "z" && !event.altKey && !event.shiftKey && undo;
  if (key === "u" || key === "backspace") return undo;
  if (!isAsking()) return null;
  const name = key.length === 1 && choices()[CLASS_KEYS.indexOf(key)];
  if (name) return () => answer(name);
  return { space: play, 0: () => answer(task.none), s: () => answer(""), n: askForName }[key];
}

document.onkeydown = (event) => {
  const action = !event.isComposing && event.target !== byId("text") && actionFor(event);
  if (!action) return;
  event.preventDefault();
  if (!event.repeat) action();
};

const clicks = {
  play,
  none: onOneTap(() => answer(task.none)),
  skip: onOneTap(() => answer("")),
  own: askForName,
  add: addName,
  cancel: cancelName,
  undo,
  save,
  share,
  stop() {
    stoppedEarly = true;
    show();
  },
  resume: () => update(answers),
  restart: () => confirm("Delete all your answers, and start again?") && update([]),
};
for (const [id, action] of Object.entries(clicks)) byId(id).addEventListener("click", action);
byId("text").onfocus = (event) => event.target.select();

player.onplaying = () => (byId("play-text").textContent = "Playing…");
player.onended = () => (byId("play-text").textContent = "Play again");
player.onerror = () => {
  byId("trouble").textContent = "This clip cannot be played here. Try another browser, or choose “I can’t tell”.";
  byId("trouble").hidden = false;
};
addEventListener("beforeunload", (event) => unsaved && !byId("unkept").hidden && event.preventDefault());
// The same page in another tab must not write its older answers over these.
addEventListener("storage", (event) => {
  if (event.key !== STORAGE_KEY) return;
  restore();
  show();
});

restore();
keep();
show();
