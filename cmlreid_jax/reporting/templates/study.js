"use strict";
const element = (id) => document.getElementById(id);
// A list is photo numbers: the query's, then the candidates'.
const { study, version, lists, photos } = JSON.parse(element("data").textContent);
const storageKey = `cmlreid-study-${study}`;
// Null until someone starts. `answers` follows `lists`, and `at` is a place in `order`.
let progress = null;

function withStorage(action) {
  try {
    action(localStorage);
  } catch {
    element("forgetful").hidden = false;
  }
}

function restore() {
  withStorage((storage) => (progress = JSON.parse(storage.getItem(storageKey))));
  show();
}

function update(changed) {
  progress = changed;
  withStorage((storage) => storage.setItem(storageKey, JSON.stringify(progress)));
  show();
}

function shuffled(items) {
  const lots = items.map((item) => [Math.random(), item]);
  return lots.sort((a, b) => a[0] - b[0]).map(([, item]) => item);
}

// Each person gets an order of their own. Every query comes up once before any comes up again.
function drawOrder() {
  const rounds = [];
  const seen = new Map();
  for (const index of shuffled([...lists.keys()])) {
    const [query] = lists[index];
    const round = seen.get(query) ?? 0;
    seen.set(query, round + 1);
    (rounds[round] ??= []).push(index);
  }
  return rounds.flatMap(shuffled);
}

function screenName() {
  if (!progress) return "welcome";
  return progress.at < lists.length ? "question" : "finished";
}

function currentAnswer() {
  return progress.answers[progress.order[progress.at]] ?? null;
}

function show() {
  const name = screenName();
  for (const section of document.querySelectorAll("section")) section.hidden = section.id !== name;
  element("footer").hidden = !progress;
  element("who").textContent = progress ? `Answering as ${progress.participant}` : "";
  element("saved").textContent = "";
  if (name === "question") showQuestion();
  element({ welcome: "name", question: "position", finished: "save" }[name]).focus();
}

function showQuestion() {
  const [query, ...candidates] = lists[progress.order[progress.at]];
  element("position").textContent = `Question ${progress.at + 1} of ${lists.length}`;
  element("progress").value = progress.answers.filter((given) => given !== null).length;
  element("query").src = photos[query];
  element("candidates").replaceChildren(
    ...candidates.map((photo, place) =>
      Object.assign(new Image(), { src: photos[photo], alt: `Photo ${place + 1}` }),
    ),
  );
  element("yes").setAttribute("aria-pressed", currentAnswer() === true);
  element("no").setAttribute("aria-pressed", currentAnswer() === false);
  element("back").disabled = progress.at === 0;
  element("next").disabled = currentAnswer() === null;
}

function answer(present) {
  if (screenName() !== "question") return;
  progress.answers[progress.order[progress.at]] = present;
  next();
}

function next() {
  if (currentAnswer() !== null) update({ ...progress, at: progress.at + 1 });
}

function back() {
  if (progress.at > 0) update({ ...progress, at: progress.at - 1 });
}

function save() {
  const { participant, answers } = progress;
  const text = JSON.stringify({ format_version: version, study, participant, answers });
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([`${text}\n`], { type: "application/json" }));
  link.download = `answers-${participant.replace(/[^\p{L}\p{N}]+/gu, "-")}.json`;
  link.click();
  element("saved").textContent = `Look for ${link.download} among your downloads.`;
}

function restart() {
  if (!confirm(`This erases the answers of ${progress.participant} from this browser.`)) return;
  element("name").value = "";
  update(null);
}

// The second click of a double click would answer a question that nobody has seen.
const yes = (event) => event.detail > 1 || answer(true);
const no = (event) => event.detail > 1 || answer(false);
for (const [id, action] of Object.entries({ yes, no, back, next, review: back, save, restart })) {
  element(id).addEventListener("click", action);
}
element("start").addEventListener("submit", (event) => {
  event.preventDefault();
  const participant = element("name").value.trim();
  update({ participant, answers: lists.map(() => null), order: drawOrder(), at: 0 });
});
addEventListener("keydown", (event) => {
  if (!progress || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  ({ y: yes, n: no, arrowleft: back, arrowright: next })[event.key.toLowerCase()]?.(event);
});
// A second tab follows the first, and so cannot write stale answers over it.
addEventListener("storage", (event) => event.key === storageKey && restore());
restore();
